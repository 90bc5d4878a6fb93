package store

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

func TestAFirstAppendAtLevel0WaitsForNoSync(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fs.Before = func(op crashfs.Op, path string) error {
		if op == crashfs.Sync || op == crashfs.SyncDir {
			t.Errorf("the append made a %s of %s", op, path)
		}
		return nil
	}
	r.fill(1)
	r.fs.Before = nil

	r.crash(crashfs.Everything)
	if r.log.End() != 0 || len(r.lost) != 1 {
		t.Fatalf("without its folder the log ends at %d, and reports the losses %v", r.log.End(), r.lost)
	}
	r.fill(1)
	r.check()
}

func TestANewFolderIsDurableOnceItsLogIsSynced(t *testing.T) {
	for _, level := range levels {
		for _, killed := range []bool{false, true} {
			r := newRig(t, level, smallSegment)
			must(t, r.write(1, 4))
			if killed {
				r.store.useFS(r.fs) // the next process does not know what the last one has synced
				must(t, r.open())
			}
			must(t, r.log.Sync())
			if r.crash(crashfs.Everything); r.log.End() != 4 {
				t.Errorf("level %d, killed %t: %d of 4 synced messages are left", level, killed, r.log.End())
			}
		}
	}
}

func TestOneSyncServesTheFoldersMadeBeforeIt(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	fsys, syncs := r.store.fs, 0
	r.fs.Before = func(op crashfs.Op, path string) error {
		if op == crashfs.SyncDir && filepath.Base(path) == recordingsDir {
			syncs++
		}
		return nil
	}
	for round, ids := range [][]catalog.RecordingID{{1, 2, 3}, {4, 5}} {
		for _, id := range ids {
			must(t, fsys.Mkdir(r.store.RecordingDir(id)))
		}
		for _, id := range ids {
			must(t, fsys.SyncDir(r.store.RecordingDir(id)))
		}
		if syncs != round+1 {
			t.Fatalf("%d syncs after the folders %v, want %d", syncs, ids, round+1)
		}
	}
}

func TestAFailedSyncOfAFoldersNameIsFinal(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(1)
	r.failOnce(crashfs.SyncDir, recordingsDir, syscall.EIO)
	first, second := r.log.Checkpoint(), r.log.Checkpoint()
	if first == nil || second == nil || r.log.Synced() != 0 || len(r.failures) == 0 {
		t.Fatalf("got %v and %v, synced to %d, with the failures %v", first, second, r.log.Synced(), r.failures)
	}
}
