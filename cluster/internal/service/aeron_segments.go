package service

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// These work on any member, and count segments as Aeron clients see them.

// TruncateAeron drops a stopped recording's frames from a position on, and ends its replays to Aeron clients.
// A message that the position cuts in two is dropped whole, and counts as padding.
func (s *Service) TruncateAeron(
	ctx context.Context, caller Caller, id catalog.RecordingID, at catalog.BytePosition,
) (segments int64, err error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return 0, err
	}
	outcome, err := pass(ctx, s, caller, s.Calls.AeronTruncate, id, at)
	if err != nil {
		return 0, err
	}
	_ = s.stopAeronReplays(ctx, caller, id) // a member that does not answer finds the cut in its catalog
	return outcome.Count, nil
}

// AnswerAeronTruncate is the leader's part of TruncateAeron.
func (s *Service) AnswerAeronTruncate(
	ctx context.Context, request api.Passed[catalog.BytePosition],
) (catalog.Outcome, error) {
	at := request.Change
	return answerPassed(ctx, s, request,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog, m catalog.Mutation) (catalog.Outcome, error) {
			r, end, err := aeronEnd(ctx, e, m.Recording)
			switch {
			case err != nil:
				return catalog.Outcome{}, err
			case !r.Stopped:
				return catalog.Outcome{}, catalog.ErrInUse("recording %d is active; stop it before truncating it", r.ID)
			case at == end.Byte:
				return catalog.Outcome{Index: c.Index, Recording: r.ID}, nil
			}
			cut, err := cutFor(ctx, e, r, at, end.Byte)
			if err != nil {
				return catalog.Outcome{}, err
			}
			m.Truncate = &catalog.Truncate{At: cut, Byte: &at}
			if err := s.Files.Truncate(ctx, e, m); err != nil {
				return catalog.Outcome{}, err
			}
			return s.outcomeOf(m)
		})
}

// cutFor returns the first message that a truncation at a byte position drops.
func cutFor(
	ctx context.Context, e *epoch.Epoch, r *catalog.Recording, at, stop catalog.BytePosition,
) (batch.Position, error) {
	if at < r.Aeron.Start || at > stop || at%catalog.FrameAlignment != 0 {
		return 0, fault.New(fault.OutOfRange, "recording %d cannot end at %d; use a frame's position from %d to %d",
			r.ID, at, r.Aeron.Start, stop)
	}
	place, err := findByte(ctx, e, r.ID, at)
	switch {
	case err != nil:
		return 0, err
	case !place.OnFrame:
		return 0, fault.New(fault.OutOfRange, "position %d is inside a frame of recording %d; use one such as %d",
			at, r.ID, place.Mark.Byte)
	case r.Aeron.Exposed && at != place.Mark.Byte:
		// Its positions follow from its messages alone, so it has nowhere to keep padding.
		return 0, fault.New(fault.OutOfRange,
			"recording %d is a native one, and can end only where a message does; use %d", r.ID, place.Mark.Byte)
	}
	return place.Mark.Position, nil
}

func findByte(
	ctx context.Context, e *epoch.Epoch, id catalog.RecordingID, at catalog.BytePosition,
) (layout.Place, error) {
	replica, _, err := e.Whole(ctx, id)
	if err != nil {
		return layout.Place{}, err
	}
	defer replica.Release()
	return replica.FindByte(at)
}

// PurgeAeron deletes a stopped recording that nobody replays.
func (s *Service) PurgeAeron(ctx context.Context, caller Caller, id catalog.RecordingID) (segments int64, err error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return 0, err
	}
	outcome, err := pass(ctx, s, caller, s.Calls.AeronPurge, id, api.None{})
	return outcome.Count, err
}

// AnswerAeronPurge is the leader's part of PurgeAeron.
func (s *Service) AnswerAeronPurge(ctx context.Context, request api.Passed[api.None]) (catalog.Outcome, error) {
	return answerPassed(ctx, s, request,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog, m catalog.Mutation) (catalog.Outcome, error) {
			r, err := c.AeronRecording(m.Recording)
			if err != nil {
				return catalog.Outcome{}, err
			}
			if !r.Stopped {
				return catalog.Outcome{}, catalog.ErrInUse("recording %d is active; stop it before purging it", r.ID)
			}
			replay, err := s.replayBelow(ctx, r.ID, catalog.Unbounded)
			if err != nil {
				return catalog.Outcome{}, err
			}
			if replay != "" {
				return catalog.Outcome{}, catalog.ErrInUse(
					"recording %d is being replayed; stop replay %s before purging it", r.ID, replay)
			}
			m.Purge = true
			return e.Propose(ctx, m)
		})
}

// replayBelow returns a replay of a recording that has yet to reach a position, on any member, if there is one.
// A reader can have the last message a moment before its replay is seen to end, so it looks more than once.
func (s *Service) replayBelow(ctx context.Context, id catalog.RecordingID, end batch.Position) (model.ReplayID, error) {
	const looks, pause = 5, 40 * time.Millisecond
	for look := 1; ; look++ {
		all, err := s.gatherReplays(ctx, s.Store.Applied())
		at := slices.IndexFunc(all, func(replay model.Replay) bool {
			return replay.Recording == id && replay.Position < end
		})
		if err != nil || at < 0 {
			return "", err
		}
		if look == looks || !wait.Sleep(ctx, pause) {
			return all[at].ID, nil
		}
	}
}

// StopAeronReplays ends the replays of a recording to Aeron clients on every member, or all of them if id is 0.
func (s *Service) StopAeronReplays(ctx context.Context, caller Caller, id catalog.RecordingID) error {
	if err := caller.NeedsSomewhere(access.Admin); err != nil {
		return err
	}
	return s.stopAeronReplays(ctx, caller, id)
}

func (s *Service) stopAeronReplays(ctx context.Context, caller Caller, id catalog.RecordingID) error {
	all, err := s.replaysFor(ctx, caller, access.Admin, s.Store.Applied())
	chosen := slices.DeleteFunc(all, func(replay model.Replay) bool {
		return !replay.Aeron || id != 0 && replay.Recording != id
	})
	if err != nil || len(chosen) == 0 {
		return err
	}
	return s.stopOnMembers(ctx, chosen)
}

// DetachAeronSegments raises the start that Aeron clients see. No file moves, and native readers see no change.
func (s *Service) DetachAeronSegments(
	ctx context.Context, caller Caller, id catalog.RecordingID, start catalog.BytePosition,
) error {
	_, err := s.trimAeron(ctx, caller, id, api.AeronTrim{Start: &start})
	return err
}

// PurgeAeronSegments is DetachAeronSegments and DeleteDetachedAeron in one.
func (s *Service) PurgeAeronSegments(
	ctx context.Context, caller Caller, id catalog.RecordingID, start catalog.BytePosition,
) (segments int64, err error) {
	return s.trimAeron(ctx, caller, id, api.AeronTrim{Start: &start, Delete: true})
}

// DeleteDetachedAeron gives up for good what Aeron clients have detached, and deletes the files that hold no more.
func (s *Service) DeleteDetachedAeron(
	ctx context.Context, caller Caller, id catalog.RecordingID,
) (segments int64, err error) {
	return s.trimAeron(ctx, caller, id, api.AeronTrim{Delete: true})
}

func (s *Service) trimAeron(
	ctx context.Context, caller Caller, id catalog.RecordingID, trim api.AeronTrim,
) (segments int64, err error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return 0, err
	}
	outcome, err := pass(ctx, s, caller, s.Calls.AeronTrim, id, trim)
	return outcome.Count, err
}

// AnswerAeronTrim is the leader's part of the three methods above.
func (s *Service) AnswerAeronTrim(ctx context.Context, request api.Passed[api.AeronTrim]) (catalog.Outcome, error) {
	return answerPassed(ctx, s, request,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog, m catalog.Mutation) (catalog.Outcome, error) {
			r, end, err := aeronEnd(ctx, e, m.Recording)
			if err != nil {
				return catalog.Outcome{}, err
			}
			trim := catalog.Trim{From: r.Aeron.Start, To: r.Aeron.Start, Delete: request.Change.Delete}
			if start := request.Change.Start; start != nil {
				trim.To = *start
				if err := r.CheckNewStart(trim.To, end.Byte); err != nil {
					return catalog.Outcome{}, err
				}
			}
			if trim.To == r.Aeron.DeletedBelow {
				return catalog.Outcome{Index: c.Index, Recording: r.ID}, nil
			}
			m.Aeron = &catalog.AeronChange{Trim: &trim}
			return s.commitTrim(ctx, e, m)
		})
}

func (s *Service) commitTrim(ctx context.Context, e *epoch.Epoch, m catalog.Mutation) (catalog.Outcome, error) {
	trim := m.Aeron.Trim
	place, err := findByte(ctx, e, m.Recording, trim.To)
	if err != nil {
		return catalog.Outcome{}, err
	}
	firstKept := place.Mark.Position
	replay, err := s.replayBelow(ctx, m.Recording, firstKept)
	switch {
	case err != nil:
		return catalog.Outcome{}, err
	case replay != "":
		return catalog.Outcome{}, fault.New(fault.Conflict,
			"replay %s has yet to reach position %d of recording %d; wait for it, or stop it",
			replay, trim.To, m.Recording)
	case !trim.Delete:
		return e.Propose(ctx, m)
	}
	if err := s.Files.Purge(ctx, e, m, firstKept); err != nil {
		return catalog.Outcome{}, err
	}
	return s.outcomeOf(m)
}

// AttachAeronSegments lowers the start that Aeron clients see over all that they have detached and not deleted.
func (s *Service) AttachAeronSegments(
	ctx context.Context, caller Caller, id catalog.RecordingID,
) (segments int64, err error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return 0, err
	}
	outcome, err := s.changeAeron(ctx, caller, id, catalog.AeronChange{Attach: true})
	return outcome.Count, err
}
