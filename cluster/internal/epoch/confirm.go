package epoch

import (
	"context"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// Confirm returns a catalog that reflects every change completed before the call. It asks the voters
// afresh, since Raft's own check would accept heartbeats that were sent before a long pause.
func (e *Epoch) Confirm(ctx context.Context) (*catalog.Catalog, error) {
	if !e.confirmations.share(ctx, e.self.Life, e.askVoters) || e.Ended() {
		return nil, fault.New(fault.Unavailable, "a majority has not confirmed that %s still leads", e.self.Name)
	}
	return e.plane.Await(ctx, e.store.Applied().Index)
}

// askVoters reports whether a majority knows of no later term.
func (e *Epoch) askVoters() bool {
	if e.Ended() {
		return false
	}
	confirmed := 0
	for reply := range e.calls.Ping.Poll(e.ctx, e.Voters, peer.Timeout, api.Ping{}) {
		if reply.Err == nil && reply.Out.Term <= e.Term {
			confirmed++
		}
		if rules.IsMajority(confirmed, len(e.Voters)) {
			return true
		}
	}
	return false
}

// rounds has one round of a question under way at a time, and lets all who have waited meanwhile share the next. Each
// open question needs a connection of its own. So with a round for each request, late answers would bring a storm of
// handshakes that makes them later still. The zero value is ready to use.
type rounds struct {
	begun atomic.Uint64

	turn   wait.Turn // a round holds it to its end, and it guards the next field
	agreed bool      // in the latest round
}

// share returns the outcome of a round that began after the call, or false if ctx ends first. A round outlives the
// caller that began it. That one has waited longest, so if it could end the round, none might ever be finished.
func (r *rounds) share(ctx context.Context, life *wait.Life, ask func() bool) bool {
	begunBefore := r.begun.Load()
	if !r.turn.Take(ctx) {
		return false
	}
	if r.begun.Load() > begunBefore {
		defer r.turn.Release()
		return r.agreed
	}
	r.begun.Add(1)
	outcome := make(chan bool, 1)
	life.Go(func() {
		defer r.turn.Release()
		r.agreed = ask()
		outcome <- r.agreed
	})
	select {
	case agreed := <-outcome:
		return agreed
	case <-ctx.Done():
		return false
	}
}
