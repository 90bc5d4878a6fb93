package plane

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// calledAtOnce is how many of the newest recordings at rest a start looks for before it answers anyone.
const calledAtOnce = 128

// beginRollCall looks for the last few of the recordings, and returns the others.
func (p *Plane) beginRollCall(roll []catalog.RecordingID) (left []catalog.RecordingID) {
	left = roll[:max(len(roll)-calledAtOnce, 0)]
	for _, id := range roll[len(left):] {
		p.lookFor(id)
	}
	p.callingRoll.Store(len(left) > 0)
	return left
}

// callRoll finds out, once after each start, whether recordings have lost files while the member was down.
func (p *Plane) callRoll(ctx context.Context, roll []catalog.RecordingID) {
	for _, id := range roll {
		if ctx.Err() != nil {
			return
		}
		p.lookFor(id)
	}
	p.callingRoll.Store(false)
}

// lookFor lists the folder of a recording at rest, and opens the recording only if something is amiss. That
// makes the member suspect, and begins the repair.
func (p *Plane) lookFor(id catalog.RecordingID) {
	rest, resting := p.ledger.Resting(id)
	if !resting || p.store.LooksWhole(id, rest.Bytes) {
		return
	}
	if r, err := p.Replica(id); err == nil { // a failure shows in the member's report
		r.Release()
	}
}
