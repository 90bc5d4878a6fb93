package service

import (
	"context"

	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
)

// BackUp returns once all that was committed before the call is in the cold store, under a manifest.
func (s *Service) BackUp(ctx context.Context, caller Caller, request api.BackUp) (api.BackedUp, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return api.BackedUp{}, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.BackedUp, error) {
		return s.Backup.BackUp(ctx, e, request)
	})
}

// ForgetColdStore makes the cluster go on as if it had uploaded nothing. It deletes nothing from the store.
func (s *Service) ForgetColdStore(ctx context.Context, caller Caller, request api.Once) (api.None, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return api.None{}, err
	}
	mutation := mutationFor(caller, "forget the cold store", 0, request)
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.None, error) {
		return api.None{}, s.Backup.Forget(ctx, e, mutation)
	})
}
