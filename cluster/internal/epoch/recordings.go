package epoch

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// Usable returns a recording once it is stopped or has started in this epoch. A blocked one is an error.
func (e *Epoch) Usable(ctx context.Context, id catalog.RecordingID) (*catalog.Recording, error) {
	c, err := e.AwaitTakeover(ctx, id)
	if err != nil {
		return nil, err
	}
	r, err := c.Recording(id)
	if err != nil {
		return nil, err
	}
	if rules.IsFenced(c, r) {
		return nil, fault.New(fault.Blocked, "recording %d is blocked: %s", id, e.WhyBlocked(id))
	}
	return r, nil
}

// Replica returns this member's copy of a usable recording. The caller must release it.
func (e *Epoch) Replica(ctx context.Context, id catalog.RecordingID) (*plane.Replica, error) {
	if _, err := e.Usable(ctx, id); err != nil {
		return nil, err
	}
	return e.plane.Replica(id)
}

// Whole is Replica once this leader holds all that is committed, with a view that shows so. It may
// have been elected while it was still copying a stopped recording.
func (e *Epoch) Whole(ctx context.Context, id catalog.RecordingID) (*plane.Replica, *plane.View, error) {
	replica, err := e.Replica(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, LeaderWait)
	defer cancel()
	view, err := replica.Await(ctx, func(v *plane.View) bool { return v.Held >= v.Commit })
	if err != nil {
		replica.Release()
		return nil, nil, err
	}
	return replica, view, nil
}

// Successor says who goes on with a stopped recording. The zero value stands for native producers.
type Successor struct {
	// Replication is the id of one from another cluster.
	Replication catalog.Index
	// Aeron is a publisher of frames. With Adopt, a recording that has never had a message takes its entry whole.
	Aeron *catalog.Aeron
	Adopt bool
}

// Extend makes a stopped recording active again, once a majority of today's voters has all of it. It gives the
// mutation its operation.
func (e *Epoch) Extend(ctx context.Context, r *catalog.Recording, mutation catalog.Mutation, next Successor) error {
	if err := e.SyncOnMajority(ctx, r.ID, r.Stop); err != nil {
		return err
	}
	mutation.Extend = &catalog.Extend{
		From:        r.Stop,
		After:       r.LastSpan().ID,
		MaxActive:   e.owner.MaxRecordings,
		Replication: next.Replication,
		Aeron:       next.Aeron,
		Adopt:       next.Adopt,
	}
	return e.Commit(ctx, mutation)
}
