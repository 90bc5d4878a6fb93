package archive

import (
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/internal/crashfs"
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
