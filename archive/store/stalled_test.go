package store

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

func TestAHungCheckpointShowsAndHoldsUpNoOtherRecording(t *testing.T) {
	for _, hanging := range []crashfs.Op{crashfs.Sync, crashfs.Create, crashfs.Write, crashfs.Rename, crashfs.SyncDir} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, catalog.SyncNone, smallSegment)
			r.fill(1)
			hung, released := r.log, make(chan struct{})
			defer hung.Close()
			r.fs.Before = func(op crashfs.Op, path string) error {
				if op == hanging && strings.HasPrefix(path, hung.dir) {
					<-released
				}
				return nil
			}
			r.store.flusher = startFlusher()
			defer r.store.flusher.stop()
			r.store.flusher.notify(hung, false)
			time.Sleep(checkpointAge)

			r.apply(create("other"))
			r.subject, r.log, r.mark, r.messages = 1, nil, 0, nil
			must(t, r.open())
			r.fill(2)
			time.Sleep(time.Minute)
			if stalled := r.store.Stalled(); stalled != time.Minute || r.log.Synced() != 8 {
				t.Errorf("a minute into a hung %s: stalled for %v, and the other log is synced to %d",
					hanging, stalled, r.log.Synced())
			}

			close(released)
			if synctest.Wait(); r.store.Stalled() != 0 || hung.Synced() != 4 {
				t.Errorf("after the %s: stalled for %v, and synced to %d", hanging, r.store.Stalled(), hung.Synced())
			}
		})
	}
}

func TestALongCheckpointThatMakesProgressIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, catalog.SyncNone, smallSegment)
		r.fill(60)
		var longest time.Duration
		r.fs.Before = func(crashfs.Op, string) error {
			time.Sleep(time.Second)
			longest = max(longest, r.store.Stalled())
			return nil
		}
		must(t, r.log.Checkpoint())
		if longest != time.Second {
			t.Errorf("each call took a second, and the longest stall was %v", longest)
		}
	})
}
