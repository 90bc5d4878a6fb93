package plane

import (
	"context"
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

var errNotLeading = fault.New(fault.Unavailable, "this member no longer leads the recording")

// notAVoter stands for the index of a member that is not among a span's voters.
const notAVoter = -1

// lead is the leader's state for one span. Once ended it never resumes: the next append needs a
// new span, so no position is ever given out twice within one. The replica's lock guards it.
type lead struct {
	span   catalog.Span
	sealed bool          // appends have ceased, but commits go on
	done   chan struct{} // closed when the lead ends

	self      int              // this member's index in span.Voters, or notAVoter
	matched   []batch.Position // what each of span.Voters has acknowledged
	vouched   []batch.Position // up to where each of them was told that the leader holds the batches
	scratch   []batch.Position // a copy of matched for rules.Commit to reorder
	followers []*follower      // those that are attached

	sessions map[*session]struct{}
	unacked  []unacked // in the order in which they must be acknowledged

	unrepaired *failedRepair // nil until a repair of uncommitted damage has failed
}

// Lead lets the spans that start in an epoch be led. Only the process that opened it may call this.
func (p *Plane) Lead(epoch catalog.Index) {
	p.pulse.current.raise(p.pulse.now()) // a majority has just committed the epoch
	p.leading.Store(uint64(epoch))
}

// leads reports whether this process opened an epoch and still leads it. It may be called with any lock held.
func (p *Plane) leads(epoch catalog.Index) bool { return p.leading.Load() == uint64(epoch) }

// leadsAnEpoch is leads for whichever epoch.
func (p *Plane) leadsAnEpoch() bool { return p.leading.Load() != 0 }

// Resign ends every span that this member leads, and sends its producers and followers away.
func (p *Plane) Resign() {
	p.leading.Store(0) // first, so that addLink lets no follower in after the list below is made
	for _, l := range p.allLinks() {
		_ = l.conn.Close()
	}
	p.eachLocked(func(r *Replica) {
		// Whatever this leader has proposed is settled before the next append. If the site is a standby by then,
		// it must not begin a segment where its source does not.
		r.log.KeepSegmentOpen()
		if r.lead != nil {
			r.endLead()
			r.show()
		}
	})
}

// Drain ceases all appends and waits until what was appended has committed, so that a planned
// handover leaves nothing to resend or cut.
func (p *Plane) Drain(ctx context.Context) {
	ends := map[*Replica]batch.Position{}
	for _, r := range p.allReplicas() {
		_, end, err := r.Seal()
		if err == nil {
			ends[r] = end
		}
	}
	for r, end := range ends {
		_ = r.AwaitCommit(ctx, end) // the next leader settles what is left
	}
}

// Seal ceases appending to the span for good, and returns it with its end. It takes r.mu.
func (r *Replica) Seal() (batch.SpanID, batch.Position, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lead == nil {
		return 0, 0, errNotLeading
	}
	r.lead.sealed = true
	for _, f := range r.lead.followers {
		f.sendKept()
	}
	return r.lead.span.ID, r.log.End(), nil
}

// EndSegment makes the next batch begin a segment if the log still ends at end, and reports whether it
// does. It takes r.mu.
func (r *Replica) EndSegment(end batch.Position) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.log.End() != end {
		return false
	}
	return r.log.EndSegment() == end
}

// beginLead leads a span that has just started, if the log ends where the span begins. It needs r.mu.
func (r *Replica) beginLead(span catalog.Span) {
	if end := r.log.End(); end != span.First {
		r.plane.writeFailed(
			fmt.Errorf("recording %d ends here at position %d, but its span begins at %d", r.id, end, span.First))
		return
	}
	if span.ID <= r.lastLed {
		panic(fmt.Sprintf("plane: span %d of recording %d would be led after span %d", span.ID, r.id, r.lastLed))
	}
	r.lastLed = span.ID
	r.leaderEnd = span.First
	r.lead = &lead{
		span:     span,
		done:     make(chan struct{}),
		self:     slices.Index(span.Voters, r.plane.self),
		matched:  make([]batch.Position, len(span.Voters)),
		vouched:  make([]batch.Position, len(span.Voters)),
		sessions: map[*session]struct{}{},
	}
}

// endLead sends the span's producers away and detaches its followers, if it is led. It needs r.mu.
func (r *Replica) endLead() {
	if r.lead == nil {
		return
	}
	for s := range r.lead.sessions {
		s.interrupt()
	}
	for _, f := range r.lead.followers {
		f.attached = false
	}
	r.leftVouched = r.lead.vouchedEnd()
	close(r.lead.done)
	r.lead = nil
}

// spread sends freshly stamped batches to the followers, and writes them. Sending comes first, so that the members
// write side by side, unless the leader is to vouch for the batches. It needs r.mu, and a lead.
func (r *Replica) spread(group []batch.Batch, fresh arrival) error {
	first := group[0].Header()
	inOwnSpan := first.Span == r.lead.span.ID || r.recording.Relay != nil
	if !r.running || !inOwnSpan {
		panic(fmt.Sprintf("plane: the leader of span %d of recording %d (running: %t) would append to span %d",
			r.lead.span.ID, r.id, r.running, first.Span))
	}
	vouching := fresh.bytes < sendfileBytes && r.mayVouch(fresh.at)
	if !vouching {
		r.offerToAll(group, fresh, false)
	}
	if err := r.append(group); err != nil {
		// Followers may hold these batches, so their positions cannot be given out again in this span.
		r.endLead()
		r.plane.disk.Measure()
		r.plane.writeFailed(fmt.Errorf("write recording %d: %w", r.id, err))
		return errNotLeading
	}
	if vouching {
		r.hold()
		r.vouchUpTo(r.held)
		r.offerToAll(group, fresh, true)
	}
	return nil
}

// offerToAll serves first the followers that somebody is waiting for. It needs r.mu, and a lead.
func (r *Replica) offerToAll(group []batch.Batch, fresh arrival, vouched bool) {
	slices.SortStableFunc(r.lead.followers, func(a, b *follower) int { return a.turn() - b.turn() })
	for _, f := range r.lead.followers {
		f.offer(group, fresh, vouched)
	}
}
