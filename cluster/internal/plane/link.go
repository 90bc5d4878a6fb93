package plane

import (
	"context"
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
	// heartbeatEvery is also how stale a follower's commit position gets while no reader waits on it.
	heartbeatEvery = 100 * time.Millisecond
	// linkTimeout is how long either end of the follow stream may be silent.
	linkTimeout = 3 * time.Second
	// A follower may attach within attachBytes of the commit position, and is sent back to replay
	// from a peer beyond detachBytes. So a leader never serves much history.
	attachBytes = 8 << 20
	detachBytes = 64 << 20
)

// link is the leader's end of one member's follow stream, which carries every recording.
type link struct {
	plane  *Plane
	member catalog.MemberID
	conn   *transport.Conn
	full   atomic.Bool

	mu        sync.Mutex // may be taken while a stream is locked
	followers map[catalog.RecordingID]*follower
	behind    []*follower // to be fed from the files, in turn
	feedBell  wait.Bell
}

// ServeFollower sends live data to a member until its connection fails or this member resigns.
func (p *Plane) ServeFollower(ctx context.Context, conn *transport.Conn, open wire.FollowOpen) error {
	l := &link{plane: p, member: open.Member, conn: conn, followers: map[catalog.RecordingID]*follower{}, feedBell: wait.NewBell()}
	if !p.addLink(l, open.Epoch) {
		return fault.New(fault.Unavailable, "%s does not lead epoch %d", p.Self.Name(), open.Epoch)
	}
	ctx, cancel := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	err := wire.Send(conn, wire.Opened, wire.FollowOpened{})
	helpers.Go(func() { l.beat(ctx) })
	helpers.Go(func() { l.feed(ctx) })
	for err == nil {
		err = l.receive(ctx)
	}
	cancel()
	_ = conn.Close()
	helpers.Wait()
	for _, r := range l.all() {
		r.stream.mu.Lock()
		r.detach()
		r.stream.mu.Unlock()
	}
	p.removeLink(l)
	return err
}

func (p *Plane) addLink(l *link, epoch catalog.Index) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if epoch == 0 || p.leading.Load() != uint64(epoch) {
		return false
	}
	if earlier := p.links[l.member]; earlier != nil {
		_ = earlier.conn.Close()
	}
	p.links[l.member] = l
	return true
}

func (p *Plane) removeLink(l *link) {
	p.mu.Lock()
	if p.links[l.member] == l {
		delete(p.links, l.member)
	}
	p.mu.Unlock()
	p.countRoom()
}

// all lists the replicas that are or were attached.
func (l *link) all() []*follower {
	l.mu.Lock()
	defer l.mu.Unlock()
	followers := make([]*follower, 0, len(l.followers))
	for _, r := range l.followers {
		followers = append(followers, r)
	}
	return followers
}

func (l *link) receive(ctx context.Context) error {
	t, payload, err := l.conn.Read()
	if err != nil {
		return err
	}
	frame, _, err := wire.ParseLink(payload)
	if err != nil {
		return err
	}
	switch t {
	case wire.Heartbeat:
		l.full.Store(frame.Flags&wire.Full != 0)
		l.plane.countRoom()
		return l.conn.SetReadDeadline(time.Now().Add(linkTimeout))
	case wire.Attach:
		return l.attach(ctx, frame)
	case wire.Held, wire.Detached:
		l.mu.Lock()
		r := l.followers[frame.Recording]
		l.mu.Unlock()
		if r != nil {
			r.hear(t, frame)
		}
		return nil
	}
	return wire.Unexpected(t)
}

func (l *link) attach(ctx context.Context, frame wire.Link) error {
	// The follower may have applied the span first.
	if err := l.plane.Changed.Await(ctx, func() bool { return l.plane.Reconciled().NewestSpan() >= frame.Span }); err != nil {
		return err
	}
	s, err := l.plane.Replica(frame.Recording)
	if err != nil {
		return nil // purged, as the follower will learn
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lead == nil || s.lead.span.ID != frame.Span {
		return nil
	}
	for _, earlier := range slices.Clone(s.lead.followers) {
		if earlier.link.member == l.member {
			earlier.detach()
		}
	}
	end := s.log.End()
	r := &follower{link: l, stream: s, lead: s.lead, voter: slices.Index(s.lead.span.Voters, l.member), sent: frame.Position}
	// Many short histories add up, so a newcomer replays even those from a peer.
	newcomer := r.voter < 0 && frame.Position == s.recording.Start && frame.Position < s.commit
	switch {
	case frame.Position > end:
		return fault.New(fault.Conflict, "%s holds recording %d up to %d, beyond its leader's %d", l.member.Name(), s.id, frame.Position, end)
	case newcomer || frame.Position < s.recording.Start || s.log.BytesFrom(frame.Position)-s.log.BytesFrom(s.commit) > attachBytes:
		r.frame(s.commit).Post(l.conn, wire.Detached)
		return nil
	}
	r.attached, s.lead.followers = true, append(s.lead.followers, r)
	l.mu.Lock()
	l.followers[s.id] = r
	l.mu.Unlock()
	r.frame(end).Post(l.conn, wire.Attached)
	if r.sent < end {
		r.fallBehind()
	}
	return nil
}

// beat sends heartbeats, and the commit positions that no data has carried.
func (l *link) beat(ctx context.Context) {
	_ = l.conn.SetReadDeadline(time.Now().Add(linkTimeout))
	for ok := true; ok; ok = wait.Sleep(ctx, heartbeatEvery) {
		if l.conn.Backlog() > 0 {
			continue // what is queued will do as a sign of life
		}
		for _, r := range l.all() {
			r.stream.mu.Lock()
			r.tellCommit()
			if !r.attached {
				l.forget(r)
			}
			r.stream.mu.Unlock()
		}
		wire.Link{}.Post(l.conn, wire.Heartbeat)
	}
}

func (l *link) forget(r *follower) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.followers[r.stream.id] == r {
		delete(l.followers, r.stream.id)
	}
}
