package cursors

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// mostCommits bounds the size of one entry.
const mostCommits = 2048

// round is the commits that go into one catalog entry.
type round struct {
	epoch   *epoch.Epoch
	commits []catalog.Commit
	done    chan struct{}
	err     error // set before done is closed
}

// Commit returns once the catalog has judged a commit, together with the others that came meanwhile. The caller
// finds the verdict in the consumer's cursor.
func (p *Keeper) Commit(ctx context.Context, e *epoch.Epoch, commit catalog.Commit) error {
	joined, first := p.join(e, commit)
	if first {
		joined.err = p.propose(joined)
		close(joined.done)
	}
	select {
	case <-joined.done:
		return joined.err
	case <-ctx.Done():
		return fault.New(fault.OutcomeUnknown, "gave up waiting (%v): the commit may yet take effect",
			context.Cause(ctx))
	}
}

// join adds a commit to the round that is gathering. Whoever is first in a round must propose it.
func (p *Keeper) join(e *epoch.Epoch, commit catalog.Commit) (joined *round, first bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	first = p.gathering == nil || p.gathering.epoch != e || len(p.gathering.commits) == mostCommits
	if first {
		p.gathering = &round{epoch: e, done: make(chan struct{})}
	}
	p.gathering.commits = append(p.gathering.commits, commit)
	return p.gathering, first
}

// propose works under the epoch's context, since the round must go on if its first caller hangs up.
func (p *Keeper) propose(r *round) error {
	ctx := r.epoch.Context()
	if !p.proposing.Take(ctx) {
		p.close(r)
		return epoch.ErrEnded
	}
	defer p.proposing.Release()
	goesOn := wait.Sleep(ctx, time.Until(p.nextEntry))
	p.close(r)
	if !goesOn {
		return epoch.ErrEnded
	}
	p.nextEntry = time.Now().Add(rules.CommitPause(len(r.commits)))
	return r.epoch.Commit(ctx, catalog.Mutation{Consumer: &catalog.ConsumerChange{Commits: r.commits}})
}

// close lets no more commits into a round.
func (p *Keeper) close(r *round) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gathering == r {
		p.gathering = nil
	}
}
