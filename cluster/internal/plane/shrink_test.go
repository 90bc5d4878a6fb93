package plane

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// moveStart detaches up to a position or attaches down to it, whatever the files hold.
func (r *rig) moveStart(to batch.Position) {
	m, recording := catalog.Mutation{Recording: orders}, r.replica().View().Recording
	if to > recording.Start {
		m.Detach = &catalog.Detach{To: recording.CursorAt(to)}
	} else {
		m.Attach = &catalog.Attach{To: to, Checked: recording.Extent()}
	}
	r.apply(m)
}

func TestAFollowerWhoseLogFallsBackAttachesAgain(t *testing.T) {
	r, leader := followerAt(t, 0)
	r.moveStart(5)
	r.moveStart(0)
	if attaches, end := leader.count(wire.Attach), r.replica().log.End(); attaches != 1 || end != 0 {
		t.Errorf("its log went from 5 to %d, and it asked for the live stream %d times", end, attaches)
	}
}

func TestALeaderWhoseLogFallsBackEndsItsSpan(t *testing.T) {
	r := newRig(t, other)
	r.halt(true)
	var failed atomic.Bool
	r.config.WriteFailed = func(error) { failed.Store(true) }
	r.start(false)
	r.openEpoch(self)
	r.startSpan(0)
	r.moveStart(5)
	producer := r.connect(wire.PublishOpen{Producer: anonymous})
	must(t, producer.send(0))
	must(t, r.replica().log.Checkpoint())
	must(t, os.Truncate(filepath.Join(filepath.Dir(r.firstSegment()), "00000000000000000005.seg"), 1))
	r.moveStart(0)
	if err := producer.send(1); err == nil || !failed.Load() {
		t.Errorf("it gave out a position again, or went on leading the epoch: %v", err)
	}
}
