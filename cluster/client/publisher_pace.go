package client

import (
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// A full batch always goes at once. This file decides when one that is not full does.
const (
	// eagerBatches may be in flight on any path. On a short or a busy one, later messages wait for the next
	// acknowledgement, which sends whatever has piled up.
	eagerBatches = 2
	// spacedBatches may be in flight on a long path. The rest of what members remember for resends is left to
	// full batches.
	spacedBatches = wire.Window / 2
	// batchesPerTrip is fewer than spacedBatches, so that a trip may take longer than usual.
	batchesPerTrip = 24
	// minSpacing is the least time between spaced batches. A path that is no longer than this gets none.
	minSpacing = 500 * time.Microsecond

	// While crowd publishers of one Client wait for acknowledgements, a batch would queue behind theirs anyway. It
	// then gathers messages for gatherTime, so that a burst does not begin with batches of one message.
	crowd      = 32
	gatherTime = 500 * time.Microsecond
)

// pipeline is what a publisher knows of its batches in flight, of which there is at least one.
type pipeline struct {
	batches int
	// oldest and newest are how long ago the first and the last of them were sent.
	oldest, newest time.Duration
	// shortestTrip is the least time that a batch has taken to be acknowledged on this connection, and so the
	// length of the path without its queues. It is 0 until one has been.
	shortestTrip time.Duration
}

// nextBatchIn says when a batch that is not full should follow. If spaced is false, it is left to the next
// acknowledgement.
func (l pipeline) nextBatchIn() (wait time.Duration, spaced bool) {
	if l.batches >= spacedBatches {
		return 0, false
	}
	if l.shortestTrip == 0 {
		// The path may have any length. Gaps that grow with the wait cover a long one with few batches.
		spacing := max((l.oldest-l.newest)/4, minSpacing)
		return max(spacing-l.newest, 0), true
	}
	spacing := max(l.shortestTrip/batchesPerTrip, minSpacing)
	wait = max(spacing-l.newest, 0)
	// An acknowledgement that is overdue by then is held up in a queue, which more batches would only lengthen.
	overdue := l.oldest+wait > l.shortestTrip*3/2
	if overdue {
		return 0, false
	}
	return wait, true
}

// isDue reports whether the batch that is being built should go now. If it should go before the next
// acknowledgement, isDue sets the timer for that. The caller holds mu.
func (p *Publisher) isDue() bool {
	wait, timed := p.dueIn()
	switch {
	case !timed:
		return false
	case wait <= 0:
		return true
	case p.spacer == nil:
		p.spacer = time.AfterFunc(wait, p.lockAndPump)
	default:
		p.spacer.Reset(wait)
	}
	return false
}

// dueIn is like nextBatchIn, for any number of batches in flight. The caller holds mu.
func (p *Publisher) dueIn() (wait time.Duration, timed bool) {
	switch {
	case len(p.queue) < eagerBatches && p.building.gatherUntil.IsZero():
		return 0, true
	case len(p.queue) < eagerBatches:
		return time.Until(p.building.gatherUntil), true
	case p.sent < len(p.queue):
		return 0, false // it could only queue behind those that the connection has not taken
	}
	now := time.Now()
	return pipeline{
		batches:      p.sent,
		oldest:       now.Sub(p.queue[0].sentAt),
		newest:       now.Sub(p.queue[p.sent-1].sentAt),
		shortestTrip: p.shortestTrip,
	}.nextBatchIn()
}

func (c *Client) isCrowded() bool { return c.waitingPublishers.Load() >= crowd }

// stopGathering is for a caller that has no more messages to add. The caller holds mu.
func (p *Publisher) stopGathering() {
	if p.building != nil && !p.building.gatherUntil.IsZero() {
		p.building.gatherUntil = time.Time{}
		p.pump()
	}
}

func (p *Publisher) lockAndPump() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pump()
}

// noteTrip learns the path's length from a batch that has just been acknowledged. The caller holds mu.
func (p *Publisher) noteTrip(f *flight, now time.Time) {
	if f.sequence < p.open.ResendBelow {
		return // its first copy may have been committed already, which makes the path look shorter
	}
	trip := max(now.Sub(f.sentAt), 1)
	if p.shortestTrip == 0 || trip < p.shortestTrip {
		p.shortestTrip = trip
	}
}
