package store

import (
	"errors"
	"maps"
	"strings"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// repairKnown repairs without reading, so it finds nothing that the log has forgotten.
func (r *rig) repairKnown() error {
	for damage := r.log.Damage(); len(damage) > 0; damage = r.log.Damage() {
		if _, err := r.log.Repair(r.batches[damage[0].Position/4]); err != nil {
			return err
		}
	}
	return nil
}

func TestARepairThatIsInterruptedAtAnyCallIsResumed(t *testing.T) {
	r := newRig(t, catalog.SyncAll, smallSegment)
	r.fill(11)
	must(t, r.log.Checkpoint())
	lacking := r.image()
	maps.DeleteFunc(lacking, func(file, _ string) bool {
		return strings.HasPrefix(file, name(0, "")) || strings.HasPrefix(file, name(12, ""))
	})
	restarts := map[string]func(){
		"kill":       func() { must(t, r.open()) },
		"power loss": func() { r.crash(crashfs.Everything) },
	}
	for how, restart := range restarts {
		for calls, interrupted := 0, true; interrupted; calls++ {
			r.restartOn(lacking)
			left := calls
			r.fs.Before = func(crashfs.Op, string) error {
				if left--; left < 0 {
					return errInterrupted
				}
				return nil
			}
			_ = r.repairKnown()
			r.fs.Before, interrupted = nil, left < 0
			restart()
			must(t, r.repairKnown())
			r.crash(crashfs.Everything)
			if _, err := r.read(0, catalog.Unbounded, (*Reader).Next); err != nil {
				t.Fatalf("after a %s at call %d: %v", how, calls, err)
			}
			for file := range r.image() {
				if strings.HasSuffix(file, repairingSuffix) {
					t.Fatalf("after a %s at call %d, %s is left", how, calls, file)
				}
			}
		}
	}
}

var errInterrupted = errors.New("the process was killed")

func rottenRig(t *testing.T) *rig {
	r := newRig(t, catalog.SyncAll, smallSegment)
	r.fill(5)
	must(t, r.log.Checkpoint())
	r.edit(func(i crashfs.Image) { i[name(0, segmentSuffix)] = flipped(i[name(0, segmentSuffix)], usualBatch+100) })
	return r
}

func TestAnUnsyncedRepairIsSyncedByTheNextStart(t *testing.T) {
	r := rottenRig(t)
	r.failOnce(crashfs.Sync, segmentSuffix, errInterrupted)
	if err := r.heal(); !errors.Is(err, errInterrupted) {
		t.Fatal(err)
	}
	must(t, r.open())
	r.crash(crashfs.Everything)
	r.check()
}

func TestARepairInPlaceNeedsNoRoom(t *testing.T) {
	r := rottenRig(t)
	r.fs.Before = func(_ crashfs.Op, path string) error {
		if strings.HasSuffix(path, repairingSuffix) {
			return syscall.ENOSPC
		}
		return nil
	}
	must(t, r.heal())
	r.check()
}

func TestABadSectorUnderARepairDoesNotStopTheNextStart(t *testing.T) {
	r := rottenRig(t)
	r.fs.Before = func(op crashfs.Op, path string) error {
		if (op == crashfs.Read || op == crashfs.Write) && strings.HasSuffix(path, name(0, segmentSuffix)) {
			return syscall.EIO
		}
		return nil
	}
	_, _ = r.read(0, catalog.Unbounded, (*Reader).Next)
	if err := r.repairKnown(); !errors.Is(err, syscall.EIO) {
		t.Fatalf("the repair gave %v", err)
	}
	must(t, r.open())
	if len(r.log.Damage()) == 0 {
		t.Error("the damage is forgotten")
	}
}
