package seek

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// DayToRead returns the day in which a range goes on, once this member's files have the history that the range
// was worked out in. Otherwise it says why they never will.
func (r *Resolver) DayToRead(ctx context.Context, want api.ReplayRange) (*catalog.Recording, error) {
	c, err := r.catalogToJudge(ctx, want)
	if err != nil {
		return nil, err
	}
	day, err := rules.DayToRead(c, want)
	switch {
	case day != nil || err != nil:
		return day, err
	case c.Deleted(want.Recording):
		return nil, fault.New(fault.Purged, "recording %d was purged during the replay", want.Recording)
	case want.Tag != 0: // the reader has seen it, so the cluster has gone back to before it
		return nil, catalog.ErrUndone(want.Recording)
	}
	return c.Recording(want.Recording)
}

// catalogToJudge returns a catalog that is new enough to judge a range. A member that had not heard
// of the reader's span would take it for a history that is gone.
func (r *Resolver) catalogToJudge(ctx context.Context, want api.ReplayRange) (*catalog.Catalog, error) {
	const usualLag = 100 * time.Millisecond
	entry := max(want.AsOf, want.Taken)
	knowsOfIt := func() bool {
		c := r.Plane.Reconciled()
		return c != nil && c.Index >= entry && c.NewestSpan() >= want.From.Span
	}
	ctx, cancel := context.WithTimeout(ctx, epoch.LeaderWait)
	defer cancel()
	briefly, cancel := context.WithTimeout(ctx, usualLag)
	defer cancel()
	if r.Plane.Changed.Await(briefly, knowsOfIt) == nil {
		return r.Plane.Reconciled(), nil
	}

	// Either this member lags, or the cluster has gone back to before the range. The leader knows which.
	newest, err := epoch.AskLeader(ctx, r.Leadership, r.Calls.Index, api.None{})
	if err != nil {
		return nil, err
	}
	c, err := r.Plane.Await(ctx, newest)
	if err != nil {
		return nil, err
	}
	if c.Index < entry {
		return nil, errRangeUndone(c, want)
	}
	return c, nil
}

// errRangeUndone says, if it can, how much of the reader's history still stands.
func errRangeUndone(c *catalog.Catalog, want api.ReplayRange) error {
	r, err := c.Recording(want.Recording)
	if err != nil || r.CheckTag(want.Tag) != nil {
		return catalog.ErrUndone(want.Recording)
	}
	if err := c.CheckChainCursor(r, want.From); err != nil {
		return err
	}
	return fault.New(fault.Lost,
		"the cluster has gone back, as to a backup, since this replay of recording %d began; go on from position %d",
		r.ID, want.From.Position).At(want.From.Position)
}
