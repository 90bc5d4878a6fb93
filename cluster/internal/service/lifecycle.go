package service

import (
	"cmp"
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// maxStart leaves a recording room to grow, and keeps positions within a signed number.
const maxStart = 1 << 62

// Start makes a recording, or finds the channel's active one.
func (s *Service) Start(ctx context.Context, caller Caller, request api.Start) (model.Recording, error) {
	if err := caller.NeedsSomewhere(access.Write); err != nil {
		return model.Recording{}, err
	}
	var entry *catalog.Aeron
	if request.Aeron != nil {
		var err error
		if entry, err = rules.AeronEntry(*request.Aeron, request.Aeron.Start); err != nil {
			return model.Recording{}, err
		}
		// An Aeron channel may be longer than any name.
		if int64(len(request.Channel)) > s.Settings.MaxChannelSize {
			request.Channel = nameOfAeronChannel(entry.OriginalChannel, s.Settings.MaxChannelSize)
		}
	}
	if err := s.checkStart(request); err != nil {
		return model.Recording{}, err
	}
	if err := s.permit(ctx, caller, access.Write, onNewChannel(request.Channel)); err != nil {
		return model.Recording{}, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (model.Recording, error) {
		mutation := mutationFor(caller, "start", 0, request)
		mutation.Create = s.withDefaults(request)
		mutation.Create.Aeron = entry
		mutation.Create.InChannel = request.Unique && caller.Scoped()
		outcome, err := e.Propose(ctx, mutation)
		if err != nil {
			return model.Recording{}, err
		}
		// A repeated request may find that its recording has been renamed since.
		if err := onRecording(outcome.Recording).judge(caller, s.Store.Applied(), access.Write); err != nil {
			return model.Recording{}, err
		}
		return s.describeAfterChange(ctx, e, outcome.Recording)
	})
}

func (s *Service) checkStart(request api.Start) error {
	if err := rules.CheckChannel(request.Channel, s.Settings.MaxChannelSize); err != nil {
		return err
	}
	if request.Start > maxStart {
		return fault.New(fault.OutOfRange, "a recording cannot start above position %d", uint64(maxStart)).At(maxStart)
	}
	if request.Producer != "" {
		return checkProducerName(request.Producer)
	}
	return nil
}

func (s *Service) withDefaults(request api.Start) *catalog.Create {
	c := s.Store.Applied()
	stream := rules.UsualStream(c, request.Channel)
	if request.Stream != nil {
		stream = *request.Stream
	}
	level := rules.UsualLevel(c, request.Channel, stream)
	if request.SyncLevel != nil {
		level = *request.SyncLevel
	}
	return &catalog.Create{
		Channel:     request.Channel,
		Stream:      stream,
		SyncLevel:   level,
		SegmentSize: cmp.Or(request.SegmentSize, s.Settings.SegmentSize),
		Tag:         s.IDs.Tag(),
		Producer:    request.Producer,
		Unique:      request.Unique,
		Start:       request.Start,
		Exclusive:   request.Exclusive || request.Start != 0,
		MaxActive:   s.Settings.MaxRecordings,
	}
}

// Stop ends a recording once a majority has synced all of it. Stopping a stopped one does nothing.
func (s *Service) Stop(
	ctx context.Context, caller Caller, id catalog.RecordingID, once api.Once,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "stop", id, once)
	return s.change(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, r *catalog.Recording) error {
		if r.Stopped {
			return nil
		}
		return e.Stop(ctx, r, mutation)
	})
}

// Extend makes a stopped recording active again.
func (s *Service) Extend(
	ctx context.Context, caller Caller, id catalog.RecordingID, once api.Once,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "extend", id, once)
	return s.change(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, r *catalog.Recording) error {
		if !r.Stopped {
			return fault.New(fault.Conflict, "recording %d is already active", id)
		}
		return e.Extend(ctx, r, mutation, epoch.Successor{})
	})
}

// Rename gives a recording another channel's name.
func (s *Service) Rename(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.Rename,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	err := cmp.Or(
		rules.CheckChannel(request.Channel, s.Settings.MaxChannelSize),
		s.permit(ctx, caller, access.Admin, onNewChannel(request.Channel)),
	)
	if err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "rename", id, request)
	mutation.Rename = request.Channel
	return s.commit(ctx, caller, mutation)
}

// Truncate deletes a stopped recording's messages from a position on.
func (s *Service) Truncate(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.At,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	if err := needsPosition(request); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "truncate", id, request)
	mutation.Truncate = &catalog.Truncate{At: *request.Position}
	return s.change(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, _ *catalog.Recording) error {
		return s.Files.Truncate(ctx, e, mutation)
	})
}

// Purge deletes a stopped recording. mayPurge says who may.
func (s *Service) Purge(ctx context.Context, caller Caller, id catalog.RecordingID, once api.Once) (api.None, error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return api.None{}, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.None, error) {
		if err := mayPurge(caller, s.Store.Applied(), id); err != nil {
			return api.None{}, err
		}
		mutation := mutationFor(caller, "purge", id, once)
		mutation.Purge = true
		return api.None{}, e.Commit(ctx, mutation)
	})
}
