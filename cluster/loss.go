package cluster

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// acceptLoss lets every blocked recording go on from the longest tail there is, and acknowledges the
// losses that members have found. It returns the recordings of both kinds.
func (e *epoch) acceptLoss(r *http.Request, _ api.Once) ([]model.Recording, error) {
	ctx := r.Context()
	acknowledged, err := e.acknowledgeLosses(ctx)
	if err != nil {
		return nil, err
	}
	unblocked, err := e.unblock(ctx)
	if err != nil {
		return nil, err
	}
	ids := append(acknowledged, unblocked...)
	slices.Sort(ids)
	resumed := []model.Recording{}
	for _, id := range slices.Compact(ids) {
		if recording, err := e.plane.Reconciled().Recording(id); err == nil {
			resumed = append(resumed, e.present(recording, ""))
		}
	}
	return resumed, nil
}

func unacknowledged(loss catalog.Loss) bool { return !loss.Acknowledged }

func (e *epoch) acknowledgeLosses(ctx context.Context) (ids []catalog.RecordingID, err error) {
	c := e.plane.Reconciled()
	mutation := mutationFor(ctx, api.Once{})
	mutation.AcknowledgeLosses = true
	if len(c.LostEntriesOn) > 0 {
		if err := e.commit(ctx, mutation); err != nil {
			return nil, err
		}
	}
	for _, r := range c.Recordings {
		if !slices.ContainsFunc(r.Losses, unacknowledged) {
			continue
		}
		mutation.Recording = r.ID
		if err := e.commit(ctx, mutation); err != nil {
			return nil, err
		}
		ids = append(ids, r.ID)
	}
	return ids, nil
}

func (e *epoch) unblock(ctx context.Context) (ids []catalog.RecordingID, err error) {
	for _, recording := range fenced(e.plane.Reconciled()) {
		ids = append(ids, recording.ID)
	}
	if _, err := e.awaitTakeover(ctx, ids...); err != nil {
		return nil, err
	}
	e.mu.Lock()
	for id := range e.blocked {
		e.accepting[id] = originOf(ctx).Name
	}
	ids = slices.Collect(maps.Keys(e.accepting))
	e.mu.Unlock()
	e.surveyBell.Ring()
	if err := e.awaitAllStarted(ctx); err != nil {
		return nil, fault.New(fault.OutcomeUnknown, "the loss is accepted, but the recordings have not started yet")
	}
	return ids, nil
}
