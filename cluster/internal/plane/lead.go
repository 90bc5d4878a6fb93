package plane

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// lead is the leader's state for one span. Once ended it never resumes: the next append needs a
// new span, so no position is ever given out twice within one.
type lead struct {
	span   catalog.Span
	sealed bool // appends have ceased, but commits go on
	done   chan struct{}

	self      int              // index in span.Voters
	matched   []batch.Position // what each voter has acknowledged
	sorted    []batch.Position // scratch
	followers []*follower

	sessions map[*session]struct{}
	unacked  []unacked // in the order in which they must be acknowledged
}

// unacked is messages that wait for the commit position.
type unacked struct {
	session *session
	ack     wire.Ack
	fresh   arrival
}

func newLead(span catalog.Span, self catalog.MemberID) *lead {
	return &lead{
		span: span, done: make(chan struct{}), sessions: map[*session]struct{}{},
		self: slices.Index(span.Voters, self), matched: make([]batch.Position, len(span.Voters)),
	}
}

var errNotLeading = fault.New(fault.Unavailable, "this member no longer leads the recording")

// Lead lets the spans that start in an epoch be led. Only the process that opened it may call this.
func (p *Plane) Lead(epoch catalog.Index) { p.leading.Store(uint64(epoch)) }

// Resign ends every span that this member leads, and sends its producers and followers away.
func (p *Plane) Resign() {
	p.leading.Store(0)
	p.mu.RLock()
	for _, l := range p.links {
		_ = l.conn.Close()
	}
	p.mu.RUnlock()
	for _, s := range p.all() {
		s.mu.Lock()
		if s.lead != nil {
			s.endLead()
			s.show()
		}
		s.mu.Unlock()
	}
}

// Drain ceases all appends and waits until what was appended has committed, so that a planned
// handover leaves nothing to resend or cut.
func (p *Plane) Drain(ctx context.Context) {
	ends := map[*Replica]batch.Position{}
	for _, s := range p.all() {
		if _, end, err := s.Seal(); err == nil {
			ends[s] = end
		}
	}
	for s, end := range ends {
		_ = s.AwaitCommit(ctx, end) // the next leader settles what is left
	}
}

// Seal ceases appending to the span for good, and returns it with its end.
func (s *Replica) Seal() (batch.SpanID, batch.Position, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lead == nil {
		return 0, 0, errNotLeading
	}
	s.lead.sealed = true
	return s.lead.span.ID, s.log.End(), nil
}

// AwaitCommit returns once this member, as leader, has committed up to end.
func (s *Replica) AwaitCommit(ctx context.Context, end batch.Position) error {
	span := s.View().Recording.LastSpan().ID
	v, err := s.Await(ctx, func(v *View) bool { return !v.Leading || v.Commit >= end })
	if err == nil && (!v.Leading || v.Recording.LastSpan().ID != span) {
		return errNotLeading
	}
	return err
}

func (s *Replica) endLead() {
	if s.lead == nil {
		return
	}
	for session := range s.lead.sessions {
		session.interrupt()
	}
	for _, r := range s.lead.followers {
		r.attached = false
	}
	close(s.lead.done)
	s.lead = nil
}

// advanceCommit acknowledges what a majority holds. The leader must be among them: that is what
// lets its word alone settle the span's end at the next takeover.
func (s *Replica) advanceCommit() {
	l := s.lead
	if l.self >= 0 {
		l.matched[l.self] = s.held
	}
	l.sorted = append(l.sorted[:0], l.matched...)
	s.commit = max(s.commit, min(s.held, rules.HeldByMajority(l.sorted, len(l.matched))))
	s.mark.SetCommitted(s.held, s.commit)
	s.show() // first, or a replay begun on an acknowledgement could end short of it

	due := 0
	for due < len(l.unacked) && l.unacked[due].ack.End() <= s.commit {
		u := l.unacked[due]
		groups := 1
		for due++; due < len(l.unacked) && u.continuedBy(l.unacked[due]) && l.unacked[due].ack.End() <= s.commit; due++ {
			u.ack.Count, u.ack.Span, groups = u.ack.Count+l.unacked[due].ack.Count, l.unacked[due].ack.Span, groups+1
		}
		u.session.acknowledge(u.ack, groups)
	}
	if due > 0 {
		now := time.Now()
		for _, u := range l.unacked[:due] {
			s.plane.Meters.committed(u.fresh, u.ack.Count, now)
		}
	}
	l.unacked = slices.Delete(l.unacked, 0, due)

	for _, r := range l.followers {
		if r.watched {
			r.tellCommit()
		}
	}
}

func (u unacked) continuedBy(next unacked) bool {
	return next.session == u.session && next.ack.Position == u.ack.End()
}

// EndSegment makes the next batch begin a segment if the log still ends at end, and reports whether it does.
func (s *Replica) EndSegment(end batch.Position) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.End() == end && s.log.EndSegment() == end
}
