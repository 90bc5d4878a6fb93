package plane

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// Each change of a replica's state allocates the View that readers see. Nothing else may allocate.

func TestALeaderAllocatesOnlyViews(t *testing.T) {
	r := newRig(t, self)
	member := newPipe(t)
	l := &link{plane: r.Plane, member: other, conn: member.plane}
	f := &follower{link: l, replica: r.replica(), lead: r.replica().lead, voter: 1, attached: true}
	f.lead.followers = append(f.lead.followers, f)
	producer := r.connect(wire.PublishOpen{Producer: anonymous})

	const runs = 100
	var messages []batch.Batch
	for sequence := range batch.Sequence(runs + 1) {
		messages = append(messages, oneMessage(anonymous, sequence))
	}
	var end batch.Position
	allocations := testing.AllocsPerRun(runs, func() {
		must(t, producer.session.store(messages[end:end+1], nil))
		end++
		f.hear(wire.Held, f.frame(end))
	})
	sent := member.count(wire.Data)
	acknowledged := producer.count(wire.Acked)
	if allocations > 2 || sent != runs+1 || acknowledged != runs+1 {
		t.Errorf("%v allocations a message, with %d sent and %d acknowledged", allocations, sent, acknowledged)
	}
}

func TestAFollowerAllocatesOnlyViews(t *testing.T) {
	r, leader := followerAt(t, 0)
	const runs = 100
	var messages []batch.Batch
	for position := range batch.Position(runs + 1) {
		messages = append(messages, leader.batchAt(position))
	}
	var end batch.Position
	allocations := testing.AllocsPerRun(runs, func() {
		leader.upstream.gather(wire.Link{Recording: orders, Span: leader.span, Position: end}, messages[end])
		leader.upstream.flush()
		end++
	})
	if held := r.replica().View().Held; allocations > 1 || held != runs+1 {
		t.Errorf("%v allocations a message, with %d held", allocations, held)
	}
}
