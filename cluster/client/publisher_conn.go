package client

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// redialAfter is how long a connection may bring no progress although it is not proved dead, and its leader
// still leads. Only one direction may have been cut, and resending is safe.
const redialAfter = 5 * time.Second

var (
	errPublisherClosed = fault.New(fault.Invalid, "the publisher is closed")
	errSilent          = errors.New("the leader acknowledges nothing")
	errShortcut        = errors.New("the leader can now be reached without a relay")
)

// run owns the publisher's connections, one after another.
func (p *Publisher) run(ctx context.Context, conn *transport.Conn, to leader) {
	defer close(p.exited)
	for {
		acked := p.open.Acked
		err := p.receive(ctx, conn, to)
		_ = conn.Close()
		if errors.Is(err, ErrStandby) {
			err = p.client.directory.review(ctx, to.respondent(), err)
		}
		// A refusal in the stream follows every acknowledgement, so nothing after it was stored.
		refused := (!transient(err) || errors.Is(err, ErrOutcomeUnknown)) && ctx.Err() == nil
		left := p.disconnect(refused, err)
		if refused {
			p.fail(err)
			return
		}
		if left <= 0 {
			p.fail(timedOut(p.client.timeout, err))
			return
		}
		if acked == p.open.Acked && errors.Is(err, ErrUnavailable) {
			// Resending a whole window to a leader that takes nothing must not become a busy loop.
			_, _ = p.client.directory.successor(ctx, to)
		}
		for {
			conn, to, err = p.connect(ctx, left)
			if err == nil {
				break
			}
			// The time runs out only while a batch waits, so an idle publisher goes on trying.
			left = p.timeLeft()
			if left <= 0 || !transient(err) || ctx.Err() != nil {
				p.fail(err)
				return
			}
		}
	}
}

func (p *Publisher) connect(ctx context.Context, timeout time.Duration) (conn *transport.Conn, to leader, err error) {
	var s stream[wire.PublishOpened]
	err = p.client.withLeader(PrimaryOnly(ctx), timeout, func(ctx context.Context, candidate leader) (err error) {
		to = candidate
		s, err = openStream[wire.PublishOpened](ctx, p.client.directory, to.Target, api.PublishPath, p.open)
		if err != nil {
			return p.client.directory.review(ctx, to.respondent(), err)
		}
		if err = p.checkGeneration(ctx, to); err != nil {
			s.close()
		}
		return err
	})
	if err != nil {
		return nil, to, err
	}
	conn, opened := s.conn, s.opened
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open.Acked.Span == 0 && p.open.ResendBelow == 0 {
		p.open.Acked.Position = opened.Commit
	} else if p.open.Acked.Span == 0 {
		// After a loss the recording ends earlier, and a search for resent batches must begin there.
		p.open.Acked.Position = min(p.open.Acked.Position, opened.Commit)
	}
	p.conn = conn
	p.stay = to.stay
	p.shortestTrip = 0
	p.limits = opened
	p.open.Tag = opened.Tag
	p.pump()
	return conn, to, nil
}

// checkGeneration comes before anything is sent on a connection. It asks the leader itself, since the directory may
// not have heard of a promotion yet.
func (p *Publisher) checkGeneration(ctx context.Context, to leader) error {
	if !p.untilPromotion {
		return nil
	}
	hello, err := p.client.directory.greetAgain(ctx, to.Target)
	switch {
	case err != nil:
		return err
	case p.generation == nil:
		p.generation = &hello.Site.Generation
	case *p.generation != hello.Site.Generation:
		return fault.New(fault.Fenced,
			"cluster %s has taken over since this publisher began; connect a new one", to.Cluster)
	}
	return nil
}

// disconnect notes which batches may have been stored unacknowledged, and returns how much longer
// to try.
func (p *Publisher) disconnect(refused bool, cause error) time.Duration {
	p.mu.Lock()
	switch {
	case refused && errors.Is(cause, fault.Stopped):
		p.open.ResendBelow = 0 // no earlier connection can add to a stopped recording
	case !refused && p.sent > 0:
		last := p.queue[p.sent-1]
		p.open.ResendBelow = max(p.open.ResendBelow, last.sequence+Sequence(last.count))
	}
	if len(p.queue) == 0 || p.queue[0].sequence >= p.open.ResendBelow {
		p.open.ResendBelow = 0
	}
	p.conn, p.sent = nil, 0
	p.mu.Unlock()
	return p.timeLeft()
}

// stalled is how long the oldest batch has been waiting for progress.
func (p *Publisher) stalled() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		return 0
	}
	return time.Since(p.waiting)
}

func (p *Publisher) timeLeft() time.Duration { return p.client.timeout - p.stalled() }

// receive takes in acknowledgements until the connection fails or its leader is replaced.
func (p *Publisher) receive(ctx context.Context, conn *transport.Conn, to leader) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// A primary that has been replaced by force may not know, and would go on acknowledging.
	defer context.AfterFunc(to.stay.life, func() { _ = conn.Close() })()
	v, unwatch := newVitals(conn), func() {}
	defer func() { unwatch() }()
	watching := false
	relayed := p.client.directory.isDetour(to.Target)
	_ = conn.SetReadDeadline(time.Now().Add(silence / 2))
	afterAck := false
	for {
		frame := p.nextFrame(ctx, conn, afterAck)
		t, payload, err := frame.kind, frame.payload, frame.err
		afterAck = err == nil && t == wire.Acked
		progress := false
		switch {
		case afterAck:
			err = p.acknowledge(payload)
			v.acknowledged()
			progress = true
		case err == nil && t == wire.Working:
			var pulse wire.Pulse
			pulse, err = wire.ParsePulse(payload)
			progress = v.advance(pulse)
			if progress {
				p.noteArrived(pulse.Arrived, to)
			}
		case err == nil:
			err = wire.Unexpected(t)
		case errors.Is(err, os.ErrDeadlineExceeded):
			// The deadline only wakes this loop now and then to look for a stall. Moving it at each
			// acknowledgement would slow a busy publisher.
			err = conn.SetReadDeadline(time.Now().Add(silence / 2))
			stalled := p.stalled()
			if p.limits.Pulses {
				v.look(stalled)
			}
			switch {
			case stalled >= p.client.timeout || min(stalled, time.Since(v.moved)) >= redialAfter:
				err = errSilent
			case relayed && p.client.directory.hasShortcut(to.Target):
				err = errShortcut
			case stalled > 0 && !watching:
				unwatch = p.closeIfReplaced(ctx, conn, to, stalled)
				watching = true
			}
		}
		if err != nil {
			return err
		}
		if progress && watching {
			unwatch()
			watching = false
		}
	}
}

func (p *Publisher) closeIfReplaced(
	ctx context.Context, conn *transport.Conn, to leader, stalled time.Duration,
) (cancel func()) {
	watched, stop := p.client.directory.untilReplaced(ctx, to, stalled)
	release := context.AfterFunc(watched, func() { _ = conn.Close() })
	return func() {
		release()
		stop()
	}
}

func (p *Publisher) acknowledge(payload []byte) error {
	ack, err := wire.ParseAck(payload)
	if err != nil {
		return err
	}
	p.mu.Lock()
	// The connection is closed then, but may still hold what a replaced primary has sent. The batches go to its successor.
	if p.stay.isOver() {
		p.mu.Unlock()
		return errMoved
	}
	covered, count := 0, 0
	for covered < p.sent && count < ack.Count {
		count += p.queue[covered].count
		covered++
	}
	if covered == 0 || count != ack.Count || p.queue[0].sequence != ack.Sequence {
		p.mu.Unlock()
		return errors.New("the leader acknowledged messages that are not the oldest in flight")
	}
	p.mu.Unlock()
	if p.onAck != nil {
		p.onAck(ack.Position, ack.Count) // before any Wait or Flush returns
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.noteTrip(p.queue[covered-1], now)
	for _, f := range p.queue[:covered] {
		p.queued -= len(f.data)
		if f.buffer != nil {
			f.buffer.release()
		}
		f.position = ack.Position + Position(f.sequence-ack.Sequence)
		f.buffer, f.data = nil, nil
		close(f.done)
	}
	p.queue = slices.Delete(p.queue, 0, covered)
	p.sent -= covered
	if len(p.queue) == 0 {
		p.client.waitingPublishers.Add(-1)
	}
	p.open.Acked = Cursor{Position: ack.End(), Span: ack.Span}
	p.waiting = now
	p.pump()
	return nil
}

// fail ends the publisher. A batch that went out on a connection that then broke may be stored.
func (p *Publisher) fail(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.building != nil {
		p.seal()
	}
	for _, f := range p.queue {
		f.err = cause
		if f.sequence < p.open.ResendBelow {
			f.err = outcomeUnknown(cause)
		}
		if p.firstFailure == nil {
			p.firstFailure = f.err
		}
		close(f.done)
	}
	if p.firstFailure == nil && errors.Is(cause, fault.Lost) {
		p.firstFailure = cause // acknowledged messages are gone, which Flush must not hide
	}
	if len(p.queue) > 0 {
		p.client.waitingPublishers.Add(-1)
	}
	p.queue = nil
	if p.spacer != nil {
		p.spacer.Stop()
	}
	p.err = cause
}

// unsettled returns why not everything was acknowledged. The oldest failed batch speaks for all,
// since its outcome is the least certain.
func (p *Publisher) unsettled(fallback error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return p.firstFailure
	}
	return fallback
}
