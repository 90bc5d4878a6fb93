package plane

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	// A follower may attach within attachBytes of the commit position, and is sent back to replay
	// from a peer beyond detachBytes. So a leader never serves much history.
	attachBytes = 8 << 20
	detachBytes = 64 << 20
)

// link is the leader's end of one member's follow stream, which carries every recording.
type link struct {
	plane    *Plane
	member   catalog.MemberID
	conn     *transport.Conn
	feedBell wait.Bell

	// These are from the member's last heartbeat.
	heard     sharedDuration // when it came, or 0
	diskDelay sharedDuration
	full      atomic.Bool
	short     atomic.Bool
	copying   atomic.Bool

	mu        sync.Mutex // guards the rest, but not the followers themselves
	followers map[catalog.RecordingID]*follower
	behind    []*follower // to be fed from the files, in turn
	answer    wire.Answer // to the last heartbeat
	repeat    *time.Timer // nil before the first answer
	over      bool        // the stream has ended
}

// ServeFollower sends live data to a member until its connection fails or this member resigns.
func (p *Plane) ServeFollower(ctx context.Context, conn *transport.Conn, open wire.FollowOpen) error {
	l := &link{
		plane:     p,
		member:    open.Member,
		conn:      conn,
		feedBell:  wait.NewBell(),
		followers: map[catalog.RecordingID]*follower{},
	}
	replaced, err := p.addLink(l, open.Epoch)
	if err != nil {
		return err
	}
	if replaced != nil {
		_ = replaced.conn.Close()
	}

	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	err = wire.Send(conn, wire.Opened, wire.FollowOpened{})
	_ = conn.SetReadDeadline(time.Now().Add(linkTimeout))
	helpers.Go(func() { l.feed(ctx) })
	for err == nil {
		err = l.receive(ctx)
	}

	cancel()
	l.stopAnswering()
	_ = conn.Close()
	helpers.Wait()
	for _, f := range l.allFollowers() {
		f.replica.mu.Lock()
		f.detach()
		f.replica.mu.Unlock()
	}
	p.removeLink(l)
	p.countRoom()
	return err
}

// addLink returns the member's earlier link, if it had one. It takes p.mu.
func (p *Plane) addLink(l *link, epoch catalog.Index) (replaced *link, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if epoch == 0 || !p.leads(epoch) {
		return nil, fault.New(fault.Unavailable, "%s does not lead epoch %d", p.self.Name(), epoch)
	}
	replaced = p.links[l.member]
	p.links[l.member] = l
	return replaced, nil
}

// removeLink leaves a later link of the same member alone. It takes p.mu.
func (p *Plane) removeLink(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.links[l.member] == l {
		delete(p.links, l.member)
	}
}

// allLinks lists the links, in no order. It takes p.mu.
func (p *Plane) allLinks() []*link {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return slices.Collect(maps.Values(p.links))
}

// receive waits for one frame and handles it.
func (l *link) receive(ctx context.Context) error {
	t, payload, err := l.conn.Read()
	if err != nil {
		return err
	}
	if t == wire.Heartbeat {
		beat, err := wire.ParseBeat(payload)
		if err != nil {
			return err
		}
		return l.answerBeat(beat)
	}
	frame, _, err := wire.ParseLink(payload)
	if err != nil {
		return err
	}
	switch t {
	case wire.Attach:
		return l.attach(ctx, frame)
	case wire.Held, wire.Detached:
		if f := l.findFollower(frame.Recording); f != nil {
			f.hear(t, frame)
		}
		return nil
	}
	return wire.Unexpected(t)
}

// attach answers a member that asks for a span's live data from a position on. It takes the replica's lock.
func (l *link) attach(ctx context.Context, frame wire.Link) error {
	// The member may have applied the span before its leader has.
	spanKnown := func() bool { return l.plane.Reconciled().NewestSpan() >= frame.Span }
	if err := l.plane.Changed.Await(ctx, spanKnown); err != nil {
		return err
	}
	r := l.plane.findReplica(frame.Recording)
	if r == nil {
		return nil // purged, as the member will learn
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lead == nil || r.lead.span.ID != frame.Span {
		return nil
	}
	for _, earlier := range slices.Clone(r.lead.followers) {
		if earlier.link.member == l.member {
			earlier.detach()
		}
	}

	end := r.log.End()
	if r.recording.Relay != nil {
		// An earlier leader may have given it more. That is all the source's, so it skips what it gets again.
		frame.Position = min(frame.Position, end)
	}
	if frame.Position > end {
		return fault.New(fault.Conflict, "%s holds recording %d up to %d, beyond its leader's %d",
			l.member.Name(), r.id, frame.Position, end)
	}
	f := &follower{
		link:    l,
		replica: r,
		lead:    r.lead,
		voter:   slices.Index(r.lead.span.Voters, l.member),
		sent:    frame.Position,
	}
	if f.mustReplayFirst() {
		f.frame(r.commit).Post(l.conn, wire.Detached)
		return nil
	}
	f.attached = true
	r.lead.followers = append(r.lead.followers, f)
	l.addFollower(f)
	f.frame(end).Post(l.conn, wire.Attached)
	if f.sent < end {
		f.fallBehind()
	}
	return nil
}

// addFollower takes l.mu, and may be called with the replica's lock held.
func (l *link) addFollower(f *follower) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.followers[f.replica.id] = f
}

// removeFollower leaves a later follower of the same recording alone. It takes l.mu, and may be called
// with the replica's lock held.
func (l *link) removeFollower(f *follower) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.followers[f.replica.id] == f {
		delete(l.followers, f.replica.id)
	}
}

// findFollower returns nil if the member has not attached to the recording. It takes l.mu.
func (l *link) findFollower(id catalog.RecordingID) *follower {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.followers[id]
}

// allFollowers lists the followers that are attached, or lately were. It takes l.mu.
func (l *link) allFollowers() []*follower {
	l.mu.Lock()
	defer l.mu.Unlock()
	followers := make([]*follower, 0, len(l.followers))
	for _, f := range l.followers {
		followers = append(followers, f)
	}
	return followers
}
