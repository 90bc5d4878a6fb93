package service

import (
	"context"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

const maxLeaseName = 128

// SetHold keeps a recording's messages from a position on from being deleted.
func (s *Service) SetHold(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.Hold,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	if err := needsPosition(request.At); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "set hold", id, request)
	mutation.Hold = &catalog.Hold{Name: request.Name, Position: *request.Position}
	mutation.Authority = s.authorityOver(id, request.Name, caller)
	return s.change(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, r *catalog.Recording) error {
		end := s.Monitor.Describe(r, "").End
		if *request.Position > end {
			wholeChain := *r
			wholeChain.Start = s.Store.Applied().OldestDay(r).Start
			return rules.OutOfRange(&wholeChain, *request.Position, end)
		}
		return e.Commit(ctx, mutation)
	})
}

// ReleaseHold ends a hold.
func (s *Service) ReleaseHold(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.Hold,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	if request.Name == "" {
		return model.Recording{}, fault.New(fault.Invalid, "the request names no hold; add a name")
	}
	mutation := mutationFor(caller, "release hold", id, request)
	mutation.Release = request.Name
	mutation.Authority = s.authorityOver(id, request.Name, caller)
	return s.commit(ctx, caller, mutation)
}

// Lease sets, renews or ends a hold that lapses by itself. It needs only the role read, so that a copy
// can be taken without a right to write. Its name ends in the caller's, so nobody can move another's.
func (s *Service) Lease(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.Lease,
) (api.Leased, error) {
	if err := s.permit(ctx, caller, access.Read, onRecording(id)); err != nil {
		return api.Leased{}, err
	}
	if err := checkName("a lease's", request.Name, maxLeaseName); err != nil {
		return api.Leased{}, err
	}
	lasts := s.Settings.ReplicationLease
	mutation := mutationFor(caller, "lease", id, request)
	mutation.Lease = &catalog.Lease{Name: fmt.Sprintf("%s@%.64s", request.Name, caller.Name)}
	_, err := s.change(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, _ *catalog.Recording) error {
		if request.Position != nil {
			mutation.Lease.Position = *request.Position
			mutation.Lease.Lapses = s.Clock.Now() + batch.Time(lasts)
		}
		return e.Commit(ctx, mutation)
	})
	return api.Leased{Lasts: lasts}, err
}

// Retain sets a recording's limits of size and age.
func (s *Service) Retain(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.Retain,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "retain", id, request)
	mutation.Retain = &request.Retention
	if err := s.checkLocalLimits(id, request.Retention); err != nil {
		return model.Recording{}, err
	}
	return s.commit(ctx, caller, mutation)
}

// PreviewRetention says which positions some limits would delete if they were set now.
func (s *Service) PreviewRetention(
	ctx context.Context, caller Caller, id catalog.RecordingID, limits catalog.Retention,
) (catalog.Range, error) {
	if err := s.permit(ctx, caller, access.Read, onRecording(id)); err != nil {
		return catalog.Range{}, err
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, _ *catalog.Catalog) (catalog.Range, error) {
			return s.Files.PreviewRetention(ctx, e, id, limits)
		})
}
