package plane

import (
	"context"
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// readerHeartbeat is how often a waiting reader hears that this member is in touch. A member that has
// not been for as long sends the reader to another.
const readerHeartbeat = 200 * time.Millisecond

// namesOfEndedDay stands for the count of a day's names once it has rolled. A roll leaves it fewer, which may be as
// many as the reader has had and yet be others.
const namesOfEndedDay = -1

// playback is one reader's replay. It is for one goroutine, and takes the replica's lock only in watch.
type playback struct {
	replica *Replica
	out     *outlet
	want    api.ReplayRange
	ticker  *time.Ticker

	inTouchAt time.Time // when the replay began, or this member was last seen to be in touch

	greeted bool // the reader has been told once that there is nothing more for now
	idle    bool // no message was sent since the last tick, or since the greeting
	names   int  // how many names had ever been claimed when the reader was last told
}

// Replay sends a reader the committed messages of a range, and returns after the last, or with rolled if the
// rest is in a later day. History and live messages come from the same files, so there is no seam between them.
// It tells reached how far it has sent.
func (r *Replica) Replay(
	ctx context.Context, conn *transport.Conn, want api.ReplayRange, open wire.ReplayOpen, reached func(catalog.Cursor),
) (rolled bool, err error) {
	p := &playback{
		replica: r,
		out:     r.newOutlet(conn, want.From, open.Verify),
		want:    want,
		ticker:  time.NewTicker(readerHeartbeat),

		inTouchAt: time.Now(),
	}
	p.out.plain = !open.Trailers
	defer p.out.close()
	defer p.ticker.Stop()
	for ctx.Err() == nil {
		v := r.View()
		if v.Readable() > v.Recording.Settled() {
			// A producer's first messages can reach a follower before the claim that gives its name.
			if _, err := r.plane.Await(ctx, r.log.NewestClaim()); err != nil {
				return false, err
			}
		}
		// A delivery's bound is in the catalog, and can move while the replica stays as it is.
		var boundMoved <-chan struct{}
		if want.Delivery != 0 {
			boundMoved = r.plane.Changed.Next()
		}

		sent, err := p.sendNext(v)
		switch {
		case errors.Is(err, store.ErrColdIsSlow):
		case err != nil:
			return false, r.explainPurge(err)
		case sent:
			reached(p.out.reader.Cursor())
			p.idle = false
		case p.goesOnInNextDay(v):
			return true, nil
		case p.isInterrupted(v):
			return false, fault.New(fault.Unavailable, "this standby can copy no more of recording %d for now; "+
				"\"clusterctl standby status\" says why", r.id)
		case p.complete(v):
			return false, conn.Send(wire.End)
		default:
			if err := p.awaitNews(ctx, v, boundMoved); err != nil {
				return false, err
			}
		}
	}
	return false, errRetired
}

// sendNext sends one piece of what v shows as readable, if there is any.
func (p *playback) sendNext(v *View) (sent bool, err error) {
	if v.Retired {
		return false, errRetired
	}
	from := p.out.reader.Cursor()
	limit, cutErr := rules.IntactUntil(p.want, v.Recording.ID, v.Recording.Cuts)
	if cutErr != nil && from.Position >= limit {
		return false, cutErr
	}
	if p.want.Delivery != 0 {
		delivery, err := p.replica.plane.Reconciled().Delivery(p.want.Delivery, p.want.Taken)
		if err != nil {
			return false, err
		}
		limit = min(limit, delivery.Bound)
	}
	chunk, err := p.out.read(min(limit, v.Readable()))
	if err != nil || isEmpty(chunk) {
		return false, err
	}
	if span, _ := v.Recording.SpanAt(chunk.From); span.ID != chunk.Span {
		// The recording was cut and written again after v was taken. So these are other messages than those
		// that v calls committed.
		p.out.rewind(from)
		return false, nil
	}
	if err := p.sendNewNames(); err != nil {
		return false, err
	}
	return true, p.out.send(chunk, v.Readable())
}

// sendNewNames sends the producers' names, if there are any that the reader does not have.
func (p *playback) sendNewNames() error {
	recording := p.replica.View().Recording
	claims := recording.Claims
	everClaimed := len(claims) + recording.Released.Len()
	if recording.Rolled() {
		everClaimed = namesOfEndedDay
	}
	if everClaimed == p.names {
		return nil
	}
	names := wire.ProducerNames{}
	for name, claim := range claims {
		names[claim.Producer] = name
	}
	p.names = everClaimed
	return wire.Send(p.out.conn, wire.Names, names)
}

// goesOnInNextDay reports whether the reader has all of a day that has ended, and has asked for more.
func (p *playback) goesOnInNextDay(v *View) bool {
	reached := p.out.position()
	atRoll := v.Recording.Rolled() && reached >= v.Recording.Stop
	return atRoll && reached < p.want.Until && !p.want.OneDay
}

// isInterrupted reports whether the reader wants more than a standby had when it stopped its copy. That is no end.
func (p *playback) isInterrupted(v *View) bool {
	reached := p.out.position()
	return v.Recording.Delayed.Interrupted && reached >= v.Recording.Stop && reached < p.want.Until
}

// complete reports whether the reader has all that it asked for.
func (p *playback) complete(v *View) bool {
	reached := p.out.position()
	endsAtStop := p.want.Follow && (!p.want.ThroughStops || v.Recording.Rolled())
	atStop := v.Recording.Stopped && reached >= v.Recording.Stop
	return reached >= p.want.Until || endsAtStop && atStop
}

// awaitNews returns when there may be more to send than v showed, or after a tick. A reader that gets no
// messages gets heartbeats, the first of them at once.
func (p *playback) awaitNews(ctx context.Context, v *View, boundMoved <-chan struct{}) error {
	r := p.replica
	if r.plane.inTouch(v) {
		p.inTouchAt = time.Now()
	} else if time.Since(p.inTouchAt) >= readerHeartbeat {
		return fault.New(fault.Unavailable, "%s is not keeping up with recording %d", r.plane.self.Name(), r.id)
	}
	if v.Recording.Stopped {
		if err := rules.CheckWorthWaiting(r.plane.Reconciled(), p.want, p.out.position()); err != nil {
			return err
		}
	}
	if !p.greeted {
		p.greeted = true
		p.idle = true
		if err := p.heartbeat(v); err != nil {
			return err
		}
	}
	moved := r.moved.Next()
	if r.View() != v {
		return nil
	}

	ticked := false
	r.watch()
	select {
	case <-moved:
	case <-boundMoved:
	case <-ctx.Done():
	case <-p.ticker.C:
		ticked = true
	}
	r.unwatch()

	switch {
	case ticked && p.idle:
		return p.heartbeat(v)
	case ticked:
		p.idle = true
	}
	return nil
}

// heartbeat sends an empty piece, unless this member is out of touch.
func (p *playback) heartbeat(v *View) error {
	if !p.replica.plane.inTouch(v) {
		return nil
	}
	return p.out.send(store.Chunk{}, 0)
}

// explainPurge replaces the error of a read whose recording has been purged meanwhile.
func (r *Replica) explainPurge(err error) error {
	if r.plane.store.Applied().Deleted(r.id) {
		return fault.New(fault.Purged, "recording %d was purged during the replay", r.id)
	}
	return err
}
