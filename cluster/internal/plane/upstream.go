package plane

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

var errNoRoom = errors.New("the disk is nearly full")

// upstream is a follower's end of the follow stream.
type upstream struct {
	plane *Plane
	conn  *transport.Conn
	epoch catalog.Index

	storing atomic.Bool    // the goroutine that receives is busy with a replica, and not reading
	answers atomic.Int64   // counts the leader's heartbeats, repeats too
	stamp   sharedDuration // of the newest heartbeat that the leader has answered
	// unstamped is true under a leader of format 1, which sends no heartbeats while it has data to send.
	unstamped  atomic.Bool
	catalogLag lagTimer[catalog.Index] // only for the goroutine that receives
	// A member that has been lateBy so much does not count as live before lateUntil.
	lateBy, lateUntil sharedDuration

	// Data frames of one span that have piled up are written and acknowledged together. Only the goroutine
	// that receives uses these.
	pending wire.Link // their recording and span, with the highest commit position; zero if there are none
	batches []batch.Batch
	bytes   int
	vouched batch.Position // the end of the last of them that the leader vouches for
	gotData bool           // since the leader's last fresh answer
}

// Follow takes live data from the leader of an epoch until the connection fails or ctx ends.
func (p *Plane) Follow(ctx context.Context, conn *transport.Conn, epoch catalog.Index) error {
	conn.SetLimit(wire.MaxData)
	defer conn.Widen(transport.NewWideBuffers(1))()
	u := &upstream{plane: p, conn: conn, epoch: epoch}
	u.sendBeat() // first, so that its answer does not queue behind any data
	ctx, cancel := context.WithCancel(ctx)
	var beating sync.WaitGroup
	wentSilent := false
	beating.Go(func() { wentSilent = u.beat(ctx) })
	p.upstream.Store(u)
	p.eachLocked((*Replica).attach)

	var err error
	for err == nil {
		err = u.receive()
	}

	cancel()
	beating.Wait()
	if !wentSilent {
		p.pulse.served.Store(0)
	}
	p.upstream.Store(nil)
	p.eachLocked((*Replica).loseUpstream)
	return err
}

// receive waits for one frame and handles it.
func (u *upstream) receive() error {
	if !u.conn.Buffered() {
		u.flush() // the next read may block, and may overwrite the pending batches
	}
	t, payload, err := wire.Read(u.conn)
	if err != nil {
		return err
	}
	if t == wire.Heartbeat {
		u.flush()
		return u.hearAnswer(payload)
	}
	frame, data, err := wire.ParseLink(payload)
	if err != nil {
		return err
	}
	joinsPending := t == wire.Data && frame.Recording == u.pending.Recording && frame.Span == u.pending.Span
	if !joinsPending {
		u.flush()
	}
	switch t {
	case wire.Data:
		u.gather(frame, data)
	case wire.Attached:
		u.unlessFenced(frame, func(r *Replica) { r.goLive(frame.Position) })
	case wire.Detached:
		u.unlessFenced(frame, func(r *Replica) { r.fallBack(frame.Position) })
	default:
		return wire.Unexpected(t)
	}
	return nil
}

// unlessFenced calls do for a frame's replica, if the frame is of the running span and the replica has
// asked for it on this connection. It takes the replica's lock for the call.
func (u *upstream) unlessFenced(frame wire.Link, do func(*Replica)) {
	r := u.plane.findReplica(frame.Recording)
	if r == nil {
		return
	}
	u.storing.Store(true)
	defer u.storing.Store(false)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running && r.following.upstream == u && r.recording.LastSpan().ID == frame.Span {
		do(r)
	}
}

// gather checks a Data frame's batches, and adds them to the pending ones.
func (u *upstream) gather(frame wire.Link, data []byte) {
	frame.Position = max(frame.Position, u.pending.Position)
	u.pending = frame
	u.bytes += len(data)
	u.gotData = u.gotData || len(data) > 0
	for len(data) > 0 {
		b, rest, err := batch.Next(data)
		if err != nil {
			u.flush()
			u.unlessFenced(frame, func(r *Replica) { r.refuseLive(err) })
			return
		}
		u.batches = append(u.batches, b)
		if frame.Flags&wire.Vouched != 0 {
			u.vouched = b.Header().End()
		}
		data = rest
	}
}

// flush stores the pending batches and their commit position. It takes the replica's lock.
func (u *upstream) flush() {
	if u.pending.Recording == 0 {
		return
	}
	u.unlessFenced(u.pending, func(r *Replica) { r.takeLive(u.batches, u.bytes, u.pending.Position, u.vouched) })
	clear(u.batches)
	u.batches = u.batches[:0]
	u.bytes = 0
	u.vouched = 0
	u.pending = wire.Link{}
}
