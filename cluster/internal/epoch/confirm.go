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
	if !e.confirmations.share(ctx, e.askVoters) || e.Ended() {
		return nil, fault.New(fault.Unavailable, "a majority has not confirmed that %s still leads", e.self.Name)
	}
	return e.plane.Await(ctx, e.store.Applied().Index)
}

// askVoters reports whether a majority knows of no later term.
func (e *Epoch) askVoters(ctx context.Context) bool {
	if e.Ended() {
		return false
	}
	confirmed := 0
	for reply := range e.calls.Ping.Poll(ctx, e.Voters, peer.Timeout, api.Ping{}) {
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

	turn   wait.Turn // guards the rest
	ended  uint64    // the number of the latest round that ran its course
	agreed bool      // what came of it
}

// share returns the outcome of a round that began after the call, or false if ctx ends first.
func (r *rounds) share(ctx context.Context, ask func(context.Context) bool) bool {
	begunBefore := r.begun.Load()
	if !r.turn.Take(ctx) {
		return false
	}
	defer r.turn.Release()
	if r.ended > begunBefore {
		return r.agreed
	}
	number := r.begun.Add(1)
	agreed := ask(ctx)
	if cutShort := !agreed && ctx.Err() != nil; !cutShort {
		r.ended, r.agreed = number, agreed
	}
	return agreed
}
