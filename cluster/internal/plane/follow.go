package plane

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// inTouchFor is how long after the leader's last word a follower still tells readers that it is live.
const inTouchFor = 500 * time.Millisecond

// interestFrames is how many acknowledgements still say that a reader waits, once none does.
const interestFrames = 64

// upstream is a follower's end of the follow stream.
type upstream struct {
	plane *Plane
	conn  *transport.Conn
	epoch catalog.Index
	heard stopwatch

	// Data frames of one span that have piled up are written and acknowledged together.
	pending wire.Link
	batches []batch.Batch
	bytes   int
}

// follow is a follower's state for one span. It is reset by the fence.
type follow struct {
	upstream *upstream // on which this stream has asked to attach
	attached bool
	liveAt   batch.Position // the leader's end when it attached
	acked    batch.Position
	// replayTo, if not 0, is what must come from a peer before asking again.
	replayTo batch.Position
}

func (f *follow) live(held batch.Position) bool { return f.attached && held >= f.liveAt }

// Follow takes live data from the leader of an epoch until the connection fails or ctx ends.
func (p *Plane) Follow(ctx context.Context, conn *transport.Conn, epoch catalog.Index) error {
	conn.SetLimit(wire.MaxData)
	u := &upstream{plane: p, conn: conn, epoch: epoch}
	u.heard.start()
	ctx, cancel := context.WithCancel(ctx)
	var beating sync.WaitGroup
	beating.Go(func() { u.beat(ctx) })
	p.upstream.Store(u)
	p.eachLocked((*Replica).attach)

	var err error
	for err == nil {
		err = u.receive()
	}
	cancel()
	beating.Wait()
	p.upstream.Store(nil)
	p.eachLocked(func(s *Replica) {
		s.follow = follow{replayTo: s.follow.replayTo}
		s.show()
	})
	return err
}

func (p *Plane) eachLocked(do func(*Replica)) {
	for _, s := range p.all() {
		s.mu.Lock()
		if s.recording != nil {
			do(s)
		}
		s.mu.Unlock()
	}
}

// beat tells the leader that this member is there, and closes the connection if the leader is not.
func (u *upstream) beat(ctx context.Context) {
	defer u.conn.Close()
	for ok, received := true, int64(0); ok; ok = wait.Sleep(ctx, 2*heartbeatEvery) {
		// On a slow link one large frame may take longer than the timeout.
		if now := u.conn.Received(); now != received {
			received = now
		} else if u.heard.elapsed() > linkTimeout {
			return
		}
		var beat wire.Link
		if u.plane.disk.measure(); u.plane.disk.full() {
			beat.Flags = wire.Full
		}
		beat.Post(u.conn, wire.Heartbeat)
	}
}

func (u *upstream) receive() error {
	if !u.conn.Buffered() {
		u.flush()
	}
	t, payload, err := wire.Read(u.conn)
	if err != nil {
		return err
	}
	u.heard.start()
	frame, data, err := wire.ParseLink(payload)
	if err != nil {
		return err
	}
	if t != wire.Data || frame.Recording != u.pending.Recording || frame.Span != u.pending.Span {
		u.flush()
	}
	switch t {
	case wire.Heartbeat:
	case wire.Data:
		u.gather(frame, data)
	case wire.Attached:
		u.with(frame, func(s *Replica) {
			// All that the leader has appended or sent, not merely what it has committed.
			s.follow.attached, s.follow.liveAt, s.trustAt = true, frame.Position, min(s.trustAt, frame.Position)
			s.acknowledge(true)
			s.advance()
		})
	case wire.Detached:
		u.with(frame, func(s *Replica) { s.fallBack(frame.Position) })
	default:
		return wire.Unexpected(t)
	}
	return nil
}

// with runs do on a frame's stream, locked, unless the frame is from behind the fence.
func (u *upstream) with(frame wire.Link, do func(*Replica)) {
	s, err := u.plane.Replica(frame.Recording)
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running && s.follow.upstream == u && s.recording.LastSpan().ID == frame.Span {
		do(s)
	}
}

func (u *upstream) gather(frame wire.Link, data []byte) {
	frame.Position = max(frame.Position, u.pending.Position)
	u.pending, u.bytes = frame, u.bytes+len(data)
	for len(data) > 0 {
		b, rest, err := batch.Next(data)
		if err != nil {
			u.flush()
			u.with(frame, func(s *Replica) { s.refuseLive(err) })
			return
		}
		u.batches, data = append(u.batches, b), rest
	}
}

var errNoRoom = errors.New("the disk is nearly full")

func (u *upstream) flush() {
	if u.pending.Recording == 0 {
		return
	}
	u.with(u.pending, func(s *Replica) {
		s.commit = max(s.commit, u.pending.Position)
		err := errNoRoom
		if u.plane.disk.takeInFlight(u.bytes) {
			err = s.absorb(u.batches)
		}
		if err != nil {
			s.refuseLive(err)
		}
	})
	clear(u.batches)
	u.pending, u.batches, u.bytes = wire.Link{}, u.batches[:0], 0
}

func (s *Replica) frame(position batch.Position) wire.Link {
	frame := wire.Link{Recording: s.id, Span: s.recording.LastSpan().ID, Position: position}
	if s.watchers.Load() > 0 {
		s.interest.Store(interestFrames)
	}
	if s.interest.Load() > 0 {
		s.interest.Add(-1)
		frame.Flags = wire.Watched
	}
	return frame
}

// attach asks the leader for the live stream from exactly where the log ends, if the time has come.
func (s *Replica) attach() {
	u := s.plane.upstream.Load()
	if u == nil || !s.running || s.recording.LastSpan().Epoch != u.epoch || s.follow.upstream == u || s.follow.replayTo != 0 {
		return
	}
	s.follow = follow{upstream: u}
	s.frame(s.log.End()).Post(u.conn, wire.Attach)
}

// acknowledge tells the leader what is held, if the span is still the newest epoch's.
func (s *Replica) acknowledge(always bool) {
	if f := &s.follow; s.running && f.attached && (always || s.held > f.acked) {
		f.acked = s.held
		s.frame(s.held).Post(f.upstream.conn, wire.Held)
	}
}

// refuseLive leaves the live stream over data that could not be stored. A replay gets past that
// point later, checked at its source.
func (s *Replica) refuseLive(cause error) {
	s.plane.Log.Warn().Err(cause).Uint64("recording", uint64(s.id)).Msg("left the live stream")
	s.frame(0).Post(s.follow.upstream.conn, wire.Detached)
	s.fallBack(s.log.End() + 1)
}

func (s *Replica) fallBack(replayTo batch.Position) {
	s.follow = follow{replayTo: max(replayTo, 1)}
	s.plane.catchUpBell.Ring()
	s.show()
}

// watch has the leader send each commit position at once, while a reader waits and a little longer.
// A reader that has stalled no longer waits, and so soon costs the leader nothing.
func (s *Replica) watch() {
	s.watchers.Add(1)
	if s.interest.Swap(interestFrames) == 0 && !s.View().Leading {
		s.mu.Lock()
		s.acknowledge(true)
		s.mu.Unlock()
	}
}

func (s *Replica) unwatch() { s.watchers.Add(-1) }

// inTouch reports whether new messages would reach this member.
func (p *Plane) inTouch(v *View) bool {
	u := p.upstream.Load()
	return v.Leading || (v.Live || v.Recording.Stopped && v.Held >= v.Recording.Stop) && (p.leading.Load() != 0 || u != nil && u.heard.elapsed() < inTouchFor)
}
