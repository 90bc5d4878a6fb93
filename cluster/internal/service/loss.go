package service

import (
	"context"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// AcceptLoss lets every blocked recording go on from the longest tail that there is, and acknowledges
// the losses that members have found. It returns the recordings of both kinds.
func (s *Service) AcceptLoss(ctx context.Context, caller Caller, _ api.Once) ([]model.Recording, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return nil, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) ([]model.Recording, error) {
		acknowledged, err := s.acknowledgeLosses(ctx, e, caller)
		if err != nil {
			return nil, err
		}
		unblocked, err := e.AcceptLoss(ctx, caller.Name)
		if err != nil {
			return nil, err
		}
		ids := slices.Concat(acknowledged, unblocked)
		slices.Sort(ids)
		resumed := []model.Recording{}
		for _, id := range slices.Compact(ids) {
			if r, err := s.Plane.Reconciled().Recording(id); err == nil {
				resumed = append(resumed, s.Monitor.Describe(r, ""))
			}
		}
		return resumed, nil
	})
}

func (s *Service) acknowledgeLosses(ctx context.Context, e *epoch.Epoch, caller Caller) ([]catalog.RecordingID, error) {
	c := s.Plane.Reconciled()
	// Without a recording, this acknowledges lost entries of the catalog itself.
	mutation := catalog.Mutation{Caller: caller.Name, AcknowledgeLosses: true}
	if len(c.LostEntriesOn) > 0 || c.Site.SetAsideCount > 0 {
		if err := e.Commit(ctx, mutation); err != nil {
			return nil, err
		}
	}
	var ids []catalog.RecordingID
	for r := range c.Recordings.With(catalog.HasUnacknowledgedLosses) {
		mutation.Recording = r.ID
		if err := e.Commit(ctx, mutation); err != nil {
			return nil, err
		}
		ids = append(ids, r.ID)
	}
	return ids, nil
}
