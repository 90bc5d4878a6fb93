package seek

import (
	"context"
	"errors"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// Position finds the first message that is stamped at or after a query's Since, in the days that it means. Unless
// the query allows it, a time is refused that may lie among messages which are gone.
func (r *Resolver) Position(
	ctx context.Context, e *epoch.Epoch, c *catalog.Catalog, query api.ReplayQuery,
) (api.Located, error) {
	named, err := rules.RecordingOf(c, query)
	if err != nil {
		return api.Located{}, err
	}
	s, err := r.openerOf(ctx, e, query).days(rules.DaysOf(c, query, named))
	if err != nil {
		return api.Located{}, err
	}
	defer s.release()
	found, err := s.find(*query.Since)
	if err != nil {
		return api.Located{}, err
	}
	return found, s.checkFrontIsThere(query)
}

// locate returns a committed position. It waits for messages that were stamped before t and are
// still on their way to a majority.
func locate(ctx context.Context, e *epoch.Epoch, id catalog.RecordingID, t batch.Time) (api.Located, error) {
	replica, view, err := e.Whole(ctx, id)
	if err != nil {
		return api.Located{}, err
	}
	defer replica.Release()
	now, end := replica.Clock()
	position, err := replica.Log().PositionAt(t)
	if errors.Is(err, fault.Conflict) {
		return api.Located{}, err
	}
	if err != nil {
		return api.Located{}, store.ErrSearch(err)
	}
	if !view.Recording.Stopped {
		if err := replica.AwaitCommit(ctx, position); err != nil {
			return api.Located{}, err
		}
	}
	// A copy's messages keep the times of their source, so this clock says nothing of those to come.
	isCopy := view.Recording.Replicating() || view.Recording.Relay != nil
	timeHasPassed := t <= now && !isCopy
	return api.Located{Position: position, Final: position < end || timeHasPassed}, nil
}

// locateAlone is locate for a member without a leader, which is sure only of what it has.
func (r *Resolver) locateAlone(
	replica *plane.Replica, recording *catalog.Recording, t batch.Time,
) (api.Located, error) {
	readable := replica.View().Readable()
	position, err := replica.Log().PositionAt(t)
	if err != nil {
		return api.Located{}, err
	}
	lacksTheEnd := recording.Stopped && readable < recording.Stop
	if position >= readable && lacksTheEnd {
		return api.Located{}, fault.New(fault.Unavailable,
			"%s does not hold recording %d up to that time", r.Self.Name, recording.ID)
	}
	return api.Located{Position: min(position, readable), Final: position < readable}, nil
}
