package service

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// These are for a client that brings Aeron's frames itself, as import-aeron does. It begins with Start.

// ExtendAeron makes a stopped recording of Aeron frames active again, for frames from a position on. That may lie
// in the padding at its end, which may have stood for a message that was unfinished when it was last imported.
func (s *Service) ExtendAeron(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.ExtendAeron,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	entry, err := rules.AeronEntry(request.Aeron, request.From)
	if err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "extend aeron", id, request)
	return s.change(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, r *catalog.Recording) error {
		r, stop, err := extensible(ctx, e, id, r.Stream)
		if err != nil {
			return err
		}
		// A publisher was told that its padding is recorded, so only an admin's truncation takes that back.
		if request.From < stop && entry.Geometry == r.Aeron.Geometry && !r.Aeron.Received {
			if err := s.dropPadding(ctx, e, caller, r, request.From); err != nil {
				return err
			}
			stop = request.From
		}
		if err := r.CheckContinues(entry.Geometry, request.From, stop); err != nil {
			return err
		}
		return e.Extend(ctx, r, mutation, epoch.Successor{Aeron: entry})
	})
}

// dropPadding lowers a recording's stop position, unless a message would go too.
func (s *Service) dropPadding(
	ctx context.Context, e *epoch.Epoch, caller Caller, r *catalog.Recording, to catalog.BytePosition,
) error {
	place, err := findByte(ctx, e, r.ID, to)
	if err != nil {
		return err
	}
	if place.Mark.Position < r.Stop || to < r.Aeron.Start {
		return fault.New(fault.Conflict,
			"recording %d cannot go on from the byte position %d, which is before the end of its messages", r.ID, to)
	}
	cut := &catalog.Truncate{At: r.Stop, Byte: &to, PaddingOnly: true}
	return e.Commit(ctx, catalog.Mutation{Caller: caller.Name, Recording: r.ID, Truncate: cut})
}

// SetAeronTail is CommitAeronTail as a route.
func (s *Service) SetAeronTail(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.AeronTail,
) (api.None, error) {
	return api.None{}, s.CommitAeronTail(ctx, caller, id, request)
}
