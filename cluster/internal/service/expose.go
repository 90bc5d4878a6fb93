package service

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Expose lets Aeron clients list and replay a native recording.
func (s *Service) Expose(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.Expose,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "expose", id, request)
	return s.change(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, _ *catalog.Recording) error {
		return s.Files.Expose(ctx, e, mutation, request)
	})
}
