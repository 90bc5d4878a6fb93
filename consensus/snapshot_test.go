package consensus

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

func saveState(t *testing.T, s *store, index uint64, state []byte) {
	t.Helper()
	must(t, s.saveSnapshot(snapshotHead{index, 3, s.snapshot.membership}, snapshotOf(state)))
}

func TestASnapshotCanBeReadAfterItIsReplaced(t *testing.T) {
	s := filled(t)
	_, source, err := s.Open(snapshotID)
	must(t, err)
	saveState(t, s, 20, []byte("newer"))
	if state, err := io.ReadAll(source); err != nil || string(state) != "{}" {
		t.Errorf("got %q, %v", state, err)
	}
	must(t, source.Close())
	if _, err := source.(*snapshotReader).snapshot.file.Stat(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("the replaced file gives %v", err)
	}
}

func TestASnapshotThatRotsIsNeverReadWholeAndIsTakenAgain(t *testing.T) {
	s := filled(t)
	sound := bytes.Repeat([]byte("state"), 1000)
	saveState(t, s, 20, sound)
	must(t, os.WriteFile(snapshotPath(s.dir),
		bytes.Replace(readFile(t, snapshotPath(s.dir)), []byte("state"), []byte("stale"), 1), 0o600))
	meta, source, err := s.Open(snapshotID)
	must(t, err)
	defer source.Close()
	if state, err := io.ReadAll(source); !errors.Is(err, errSpoilt) || int64(len(state)) == meta.Size {
		t.Errorf("got %d bytes and %v", len(state), err)
	}
	if !s.snapshotDue(20, 20, 1024) {
		t.Error("no new snapshot is due")
	}
	if saveState(t, s, 20, sound); s.snapshotDue(20, 20, 1024) {
		t.Error("yet another snapshot is due")
	}
}

func TestLargeSnapshotsLieFurtherApart(t *testing.T) {
	s := filled(t)
	for size, entries := range map[int]uint64{100: 1024, 6 << 20: 3 * 1024} {
		saveState(t, s, 20, make([]byte, size))
		if s.snapshotDue(20+entries-1, 0, 1024) || !s.snapshotDue(20+entries, 0, 1024) {
			t.Errorf("a snapshot of %d bytes does not wait for %d entries", size, entries)
		}
	}
}

func TestUnfinishedSnapshotsLeaveNoFile(t *testing.T) {
	s := filled(t)
	wantFiles := func(count int) {
		t.Helper()
		if files, _ := os.ReadDir(filepath.Dir(snapshotPath(s.dir))); len(files) != count {
			t.Errorf("the files are %v, want %d", files, count)
		}
	}
	wantError(t, s.saveSnapshot(s.snapshot, func(io.Writer) error { return errRefused }), errRefused)
	if err := s.saveSnapshot(snapshotHead{index: 9}, snapshotOf(nil)); err == nil {
		t.Error("an older snapshot was kept")
	}
	wantFiles(1)

	abandoned, err := s.newDraft()
	must(t, err)
	must(t, errors.Join(abandoned.file.Close(), s.close()))
	wantFiles(2)
	s, err = openStore(vfs.OS(), s.dir, acceptSnapshot)
	must(t, err)
	must(t, s.close())
	wantFiles(1)
}
