package plane

import (
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

func TestASegmentThatWasEndedInVainGoesOnInTheNextEpoch(t *testing.T) {
	r := newRig(t, self)
	must(t, r.connect(wire.PublishOpen{Producer: anonymous}).send(0))
	if !r.replica().EndSegment(1) {
		t.Fatal("the segment did not end")
	}
	r.Resign()
	r.openEpoch(self)
	r.startSpan(1)
	must(t, r.connect(wire.PublishOpen{Producer: anonymous}).send(1))
	if log := r.replica().log; log.End() != 2 || len(log.Segments()) != 1 {
		t.Errorf("the log ends at %d, in the segments %v", log.End(), log.Segments())
	}
}
