package store

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

func TestSyncBesideAFailingSyncFailsToo(t *testing.T) {
	r := newRig(t, catalog.SyncData, smallSegment)
	must(t, r.write(1, 4))
	var calls atomic.Int32
	second := make(chan error, 1)
	r.fs.Before = func(op crashfs.Op, _ string) error {
		if op != crashfs.Sync || calls.Add(1) > 1 {
			return nil
		}
		go func() { second <- r.log.Sync() }()
		time.Sleep(20 * time.Millisecond) // a slow disk, which gives the other its chance
		return syscall.EIO
	}
	if first, second := r.log.Sync(), <-second; first == nil || second == nil || r.log.Synced() != 0 {
		t.Fatalf("got %v and %v, synced to %d", first, second, r.log.Synced())
	}
}

func TestFlusherSyncsSealedSegmentsAtOnceAndTheRestInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, catalog.SyncNone, smallSegment)
		r.store.flusher = startFlusher()
		defer r.store.flusher.stop()
		r.fill(4)
		if synctest.Wait(); r.log.Synced() != 12 {
			t.Errorf("synced to %d after a roll, want 12", r.log.Synced())
		}
		time.Sleep(checkpointAge)
		if synctest.Wait(); r.log.Synced() != 16 {
			t.Errorf("synced to %d in the end, want 16", r.log.Synced())
		}
	})
}

func TestFailedWritebackIsFinal(t *testing.T) {
	r := newRig(t, catalog.SyncNone, 1<<30)
	r.width = writebackChunk
	must(t, r.write(1, 1))
	r.failOnce(crashfs.Writeback, segmentSuffix, syscall.EIO)
	if r.log.flushStep(); len(r.failures) != 1 || r.log.Sync() == nil {
		t.Errorf("failures %v", r.failures)
	}
}

func TestAnIndexThatAKilledProcessRenamedVouchesForNothingUnsynced(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(2)
	r.failOnce(crashfs.SyncDir, "/1", errInterrupted)
	if err := r.log.Checkpoint(); !errors.Is(err, errInterrupted) {
		t.Fatal(err)
	}
	must(t, r.open())
	must(t, r.log.Sync())
	r.crash(crashfs.Everything)
	if end := r.log.End(); end != 8 {
		t.Errorf("8 messages were synced, and %d survived a power loss", end)
	}
}
