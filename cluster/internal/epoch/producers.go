package epoch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// reconnectGrace is how long producers get to find a new leader, before one that has not counts as gone.
const reconnectGrace = 3 * time.Second

// Absent returns a test for producers that are not connected to a recording. It is nil while they may
// still be on their way from the last leader.
func (e *Epoch) Absent(replica *plane.Replica) func(batch.ProducerID) bool {
	if time.Since(e.began) < reconnectGrace {
		return nil
	}
	connected := replica.Connected()
	return func(id batch.ProducerID) bool { return !connected[id] }
}

// Claim commits a mutation's claim of a producer name. If the recording is full, a spare name makes room.
func (e *Epoch) Claim(ctx context.Context, mutation catalog.Mutation) (catalog.Outcome, error) {
	for {
		spare, err := e.spareClaims(ctx, mutation)
		if err != nil {
			return catalog.Outcome{}, err
		}
		mutation.Spare = spare
		outcome, refusal := e.Propose(ctx, mutation)
		if !errors.Is(refusal, fault.Limit) {
			return outcome, refusal
		}
		// Other claims may have taken the last room, or every spare name, in the meantime. This member's
		// files show those once they reflect the refusal.
		if _, err := e.plane.Await(ctx, e.store.Applied().Index); err != nil {
			return outcome, refusal
		}
		others, err := e.spareClaims(ctx, mutation)
		if err != nil || len(others) == 0 || slices.Equal(others, spare) {
			return outcome, cmp.Or(err, refusal)
		}
	}
}

// spareClaims is nil unless a claim needs room.
func (e *Epoch) spareClaims(ctx context.Context, mutation catalog.Mutation) ([]catalog.Index, error) {
	replica, err := e.Replica(ctx, e.plane.Reconciled().SubjectOf(mutation))
	if err != nil {
		return nil, err
	}
	defer replica.Release()
	r := replica.View().Recording
	_, known := r.Claims[mutation.Claim]
	needsRoom := !known && len(r.Claims) >= catalog.MaxClaims && !r.HasReleased(mutation.Claim)
	if !needsRoom || e.store.Applied().Format() < catalog.Format2 {
		return nil, nil
	}
	if left := reconnectGrace - time.Since(e.began); left > 0 && !wait.Sleep(ctx, left) {
		return nil, ErrEnded
	}
	connected := replica.Connected()
	return rules.SpareClaims(replica.View().Recording, func(id batch.ProducerID) rules.NameUse {
		end, wrote := replica.Log().LastWritten(id)
		return rules.NameUse{Connected: connected[id], Wrote: wrote, End: end}
	}), nil
}
