package service

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/segments"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Segments lists a recording's segments.
func (s *Service) Segments(ctx context.Context, caller Caller, id catalog.RecordingID) ([]model.Segment, error) {
	if err := s.permit(ctx, caller, access.Read, onRecording(id)); err != nil {
		return nil, err
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, _ *catalog.Catalog) ([]model.Segment, error) {
			return segments.List(ctx, e, id)
		})
}

// DetachSegments takes the segments below a position out of a recording, and keeps their files.
func (s *Service) DetachSegments(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.At,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	if err := needsPosition(request); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "detach segments", id, request)
	out, err := s.change(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, _ *catalog.Recording) error {
		return s.Files.Detach(ctx, e, mutation, *request.Position)
	})
	if err != nil {
		return out, err
	}
	// The caller will copy the files next, so a repeated request waits for them too.
	return out, s.Files.AwaitDetached(paced(ctx, caller), id)
}

// PurgeSegments deletes the segments below a position.
func (s *Service) PurgeSegments(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.At,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	if err := needsPosition(request); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "purge segments", id, request)
	return s.change(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, _ *catalog.Recording) error {
		return s.Files.Purge(ctx, e, mutation, *request.Position)
	})
}

// DeleteDetached deletes the files of a recording's detached segments.
func (s *Service) DeleteDetached(
	ctx context.Context, caller Caller, id catalog.RecordingID, once api.Once,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "delete detached", id, once)
	mutation.DeleteDetached = true
	return s.commit(ctx, caller, mutation)
}

// AttachSegments does one turn of putting segments back. While it is unfinished, the same request carries on.
func (s *Service) AttachSegments(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.At,
) (out api.Attaching, err error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return out, err
	}
	mutation := mutationFor(caller, "attach segments", id, request)
	out.Recording, err = s.move(ctx, caller, mutation,
		func(ctx context.Context, e *epoch.Epoch, r *catalog.Recording) (err error) {
			out.Unfinished, err = s.Files.AttachTurn(ctx, e, r, mutation, request.Position)
			return err
		})
	return out, err
}

// MigrateSegments moves all segments of another recording to the front or the back of this one.
func (s *Service) MigrateSegments(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.Migrate,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	if err := s.permit(ctx, caller, access.Admin, onRecording(request.Source)); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "migrate segments", id, request)
	return s.move(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, r *catalog.Recording) error {
		return s.Files.Migrate(ctx, e, r, mutation, request.Source)
	})
}

// move is change for an operation that moves files into a recording. Those run one at a time.
func (s *Service) move(
	ctx context.Context, caller Caller, mutation catalog.Mutation, operate operation,
) (model.Recording, error) {
	done, err := s.Files.AwaitTurnToMove(ctx)
	if err != nil {
		return model.Recording{}, err
	}
	defer done()
	return s.change(ctx, caller, mutation, operate)
}

// Verify has every member check one stretch of a recording.
func (s *Service) Verify(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.Verify,
) (api.Verified, error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return api.Verified{}, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, _ *epoch.Epoch) (api.Verified, error) {
		return s.Files.Verify(ctx, id, request)
	})
}

// VerifyMany is Verify for stretches of many recordings.
func (s *Service) VerifyMany(ctx context.Context, caller Caller, request api.VerifyMany) ([]api.Verified, error) {
	if err := caller.NeedsSomewhere(access.Admin); err != nil {
		return nil, err
	}
	for _, stretch := range request.Stretches {
		if err := s.permit(ctx, caller, access.Admin, onRecording(stretch.Recording)); err != nil {
			return nil, err
		}
	}
	return lead(ctx, s, caller, func(ctx context.Context, _ *epoch.Epoch) ([]api.Verified, error) {
		return s.Files.VerifyMany(ctx, request.Stretches)
	})
}
