package archive

import (
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

func TestALackOfDescriptorsRefusesAppendsAndDelaysSyncs(t *testing.T) {
	for _, shortage := range []error{syscall.EMFILE, syscall.ENFILE} {
		synctest.Test(t, func(t *testing.T) {
			d, all := newDeck(t, catalog.SyncNone, Options{}), kiloMessages("a", 10)
			d.append(all...)
			var tries atomic.Int32
			d.hook.Store(new(func(op crashfs.Op, _ string) error {
				if op == crashfs.Open || op == crashfs.Create || op == crashfs.List || op == crashfs.SyncDir {
					tries.Add(1)
					return shortage
				}
				return nil
			}))
			time.Sleep(time.Minute)
			if tries.Load() == 0 {
				t.Fatal("no checkpoint was tried")
			}
			d.append("this fits in the open segment")
			_, err := d.Append(1, make([]byte, catalog.MinSegmentSize))
			wantFault(t, err, fault.Limit)

			d.hook.Store(nil)
			time.Sleep(time.Minute)
			d.holds(append(all, "this fits in the open segment"))
			must(t, d.Close())
		})
	}
}
