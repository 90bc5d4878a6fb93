package service

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Preferred says which member should lead.
func (s *Service) Preferred(ctx context.Context, caller Caller) (model.Preference, error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return model.Preference{}, err
	}
	return leadConfirmed(ctx, s, caller,
		func(_ context.Context, _ *epoch.Epoch, c *catalog.Catalog) (model.Preference, error) {
			return rules.DescribePreference(c), nil
		})
}

// Prefer names the member that should lead. It does not wait for leadership to move.
func (s *Service) Prefer(ctx context.Context, caller Caller, request api.Prefer) (model.Preference, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return model.Preference{}, err
	}
	if err := rules.CheckMemberName(request.Name); err != nil {
		return model.Preference{}, err
	}
	return s.setPreference(ctx, caller, request)
}

// ClearPreference leaves leadership wherever it is.
func (s *Service) ClearPreference(ctx context.Context, caller Caller, request api.Once) (model.Preference, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return model.Preference{}, err
	}
	return s.setPreference(ctx, caller, api.Prefer{Once: request})
}

func (s *Service) setPreference(ctx context.Context, caller Caller, request api.Prefer) (model.Preference, error) {
	mutation := mutationFor(caller, "prefer leader", 0, request)
	mutation.Prefer = &catalog.Prefer{Name: request.Name}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (model.Preference, error) {
			// A request that has taken effect is not judged again, since its member may have left.
			if _, done, err := c.Repeated(mutation); done || err != nil {
				return rules.DescribePreference(c), err
			}
			if request.Name != "" {
				if err := rules.JudgePreference(s.Raft.Servers(), c.Change, request.Name); err != nil {
					return model.Preference{}, err
				}
			}
			if err := e.Commit(ctx, mutation); err != nil {
				return model.Preference{}, err
			}
			return rules.DescribePreference(s.Store.Applied()), nil
		})
}
