package service

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// JoinAeron returns the active recording of a subscription's publisher, which it makes or extends if there is
// none. It also tells the subscription's client of a refusal. It works on any member.
func (s *Service) JoinAeron(ctx context.Context, caller Caller, request api.AeronJoin) (catalog.RecordingID, error) {
	if err := caller.Needs(access.Write); err != nil {
		return 0, err
	}
	outcome, refusal := pass(ctx, s, caller, s.Calls.AeronJoin, 0, request)
	code := control.CodeOf(refusal)
	outdated := code == control.UnknownSubscription || errors.Is(refusal, fault.Stopped)
	if refusal == nil || isWorthRepeating(refusal) || outdated {
		return outcome.Recording, refusal
	}
	report := catalog.Report{
		Subscription: request.Subscription, Code: code, Text: clipProblem(refusal.Error()), Refused: true,
	}
	if _, err := s.changeAeron(ctx, caller, 0, catalog.AeronChange{Report: &report}); isWorthRepeating(err) {
		return 0, err // the client has not been told, so the caller must come again
	}
	return 0, refusal
}

// AnswerAeronJoin is the leader's part of JoinAeron.
func (s *Service) AnswerAeronJoin(ctx context.Context, request api.Passed[api.AeronJoin]) (catalog.Outcome, error) {
	join := request.Change
	return answerPassed(ctx, s, request,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog, m catalog.Mutation) (catalog.Outcome, error) {
			subscription, found := c.Subscription(join.Subscription)
			known := c.Receiving(join.Subscription, join.Session)
			switch {
			case !found, subscription.Closing && (known == nil || known.Has(catalog.IsEnding)):
				return catalog.Outcome{}, catalog.ErrNoSubscription(join.Subscription)
			case known != nil:
				return catalog.Outcome{Index: c.Index, Recording: known.ID}, known.CheckNotEnding()
			case wasRecordedMeanwhile(c, subscription, join):
				return catalog.Outcome{}, fault.New(fault.Stopped, "session %d has been recorded meanwhile", join.Session)
			}
			publisher := &catalog.Aeron{
				Geometry: join.Geometry, Session: join.Session, Source: join.Source, Joined: join.At,
				Subscription: join.Subscription,
			}
			if subscription.Extends == 0 {
				return s.createAeron(ctx, e, m, subscription.Name, subscription.Stream, publisher)
			}
			r, stop, err := extensible(ctx, e, subscription.Extends, subscription.Stream)
			if err != nil {
				return catalog.Outcome{}, err
			}
			if err := r.CheckContinues(join.Geometry, join.At, stop); err != nil {
				return catalog.Outcome{}, err
			}
			return s.extendAeron(ctx, e, m, r, epoch.Successor{Aeron: publisher})
		})
}

// wasRecordedMeanwhile reports whether a request was held up for so long that another member has recorded its session.
// A recording from the request's position would stay empty, and end with a loss that has not happened.
func wasRecordedMeanwhile(c *catalog.Catalog, subscription catalog.Subscription, join api.AeronJoin) bool {
	for r := range c.Recordings.After(join.Newest) {
		if !r.Stopped || r.Aeron == nil {
			continue
		}
		sameChannel := r.Aeron.Channel == subscription.Stripped && r.Stream == subscription.Stream
		if sameChannel && r.Aeron.Session == join.Session {
			return true
		}
	}
	return false
}

func (s *Service) createAeron(
	ctx context.Context, e *epoch.Epoch, m catalog.Mutation, name string, stream catalog.StreamID, entry *catalog.Aeron,
) (catalog.Outcome, error) {
	if err := s.Plane.CheckRoom(ctx); err != nil {
		return catalog.Outcome{}, err
	}
	m.Create = s.withDefaults(api.Start{Channel: name, Stream: &stream})
	m.Create.Aeron = entry
	return e.Propose(ctx, m)
}

// extensible returns a recording that a publisher on a stream may continue, and its stop position.
func extensible(
	ctx context.Context, e *epoch.Epoch, id catalog.RecordingID, stream catalog.StreamID,
) (*catalog.Recording, catalog.BytePosition, error) {
	r, end, err := aeronEnd(ctx, e, id)
	if err != nil {
		return nil, 0, err
	}
	return r, end.Byte, r.CheckExtensible(stream)
}

func (s *Service) extendAeron(
	ctx context.Context, e *epoch.Epoch, m catalog.Mutation, r *catalog.Recording, next epoch.Successor,
) (catalog.Outcome, error) {
	if err := s.Plane.CheckRoom(ctx); err != nil {
		return catalog.Outcome{}, err
	}
	m.Recording = r.ID
	if err := e.Extend(ctx, r, m, next); err != nil {
		return catalog.Outcome{}, err
	}
	return s.outcomeOf(m)
}

// outcomeOf is for a passed change that this leader has just committed.
func (s *Service) outcomeOf(m catalog.Mutation) (catalog.Outcome, error) {
	outcome, remembered, err := s.Store.Applied().Repeated(m)
	if !remembered {
		return outcome, cmp.Or(err, error(epoch.ErrCommittedUnseen))
	}
	return outcome, nil
}

// BeginAeronCopy makes or extends an active recording that no subscription feeds, for the frames of another
// archive's. It returns the position from which those are needed. StopAeron ends it. It works on any member.
func (s *Service) BeginAeronCopy(
	ctx context.Context, caller Caller, request api.AeronCopy,
) (id catalog.RecordingID, from catalog.BytePosition, err error) {
	err = cmp.Or(caller.Needs(access.Admin), rules.CheckDescriptor(request.Channel, request.Source))
	if err != nil {
		return 0, 0, err
	}
	outcome, err := pass(ctx, s, caller, s.Calls.AeronCopy, request.Into, request)
	if err != nil {
		return 0, 0, err
	}
	r, err := s.Store.Applied().AeronRecording(outcome.Recording)
	if err != nil {
		return 0, 0, err
	}
	return r.ID, r.Aeron.Joined, nil
}

// AnswerAeronCopy is the leader's part of BeginAeronCopy.
func (s *Service) AnswerAeronCopy(ctx context.Context, request api.Passed[api.AeronCopy]) (catalog.Outcome, error) {
	theirs := request.Change
	channels := bothFormsOf(theirs.Channel)
	entry := &catalog.Aeron{
		Geometry: theirs.Geometry, Session: theirs.Session, Source: theirs.Source, Joined: theirs.Start,
		Channel: channels.Stripped, OriginalChannel: channels.Original, Copier: theirs.Copier,
	}
	return answerPassed(ctx, s, request,
		func(ctx context.Context, e *epoch.Epoch, _ *catalog.Catalog, m catalog.Mutation) (catalog.Outcome, error) {
			if theirs.Into == 0 {
				name := nameOfAeronChannel(theirs.Channel, s.Settings.MaxChannelSize)
				return s.createAeron(ctx, e, m, name, theirs.Stream, entry)
			}
			r, stop, err := extensible(ctx, e, theirs.Into, theirs.Stream)
			if err != nil {
				return catalog.Outcome{}, err
			}
			if !r.IsUnwritten() {
				entry.Joined = stop
			}
			return s.extendAeron(ctx, e, m, r, epoch.Successor{Aeron: entry, Adopt: true})
		})
}

// CommitAeronTail notes the padding after a recording's last message. It works on any member.
func (s *Service) CommitAeronTail(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.AeronTail,
) error {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return err
	}
	_, err := s.changeAeron(ctx, caller, id, catalog.AeronChange{Tail: &request.Tail, Generation: request.Generation})
	return err
}

// checkTail refuses a tail that would put the recording position past the commit, or before the last message's end.
func checkTail(
	ctx context.Context, e *epoch.Epoch, c *catalog.Catalog, id catalog.RecordingID, tail catalog.Mark,
) error {
	r, err := c.AeronRecording(id)
	if err != nil {
		return err
	}
	if err := catalog.CheckJoin(r.Aeron.Geometry, tail.Byte); err != nil || r.Stopped {
		return err // the catalog refuses the tail of a stopped recording
	}
	replica, view, err := e.Whole(ctx, id)
	if err != nil {
		return err
	}
	defer replica.Release()
	if tail.Position > view.Commit {
		return rules.OutOfRange(r, tail.Position, view.Commit)
	}
	lastEnd, err := replica.ByteAt(tail.Position)
	switch {
	case errors.Is(err, fault.Purged):
		return nil // later messages have overtaken it, and retention too
	case err == nil && tail.Byte < lastEnd:
		return fault.New(fault.Invalid, "the padding of recording %d cannot end at %d, since its messages reach %d",
			id, tail.Byte, lastEnd)
	}
	return err
}

// EndAeron stops a recording for the writer of its frames, unless another has taken over. It works on any member.
func (s *Service) EndAeron(ctx context.Context, caller Caller, id catalog.RecordingID, request api.AeronEnd) error {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return err
	}
	ending := catalog.Ending{
		Problem: clipProblem(request.Problem), Code: request.Code, Silent: request.Silent, Unheard: request.Unheard,
	}
	_, err := s.stopAeron(ctx, caller, id, catalog.AeronChange{End: &ending, Generation: request.Generation})
	return err
}

// StopAeron stops a recording for a user, and reports whether it was active. Its subscription takes no further
// publisher. It works on any member.
func (s *Service) StopAeron(ctx context.Context, caller Caller, id catalog.RecordingID) (wasActive bool, err error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return false, err
	}
	outcome, err := s.stopAeron(ctx, caller, id, catalog.AeronChange{Dismiss: true})
	return outcome.Count > 0, err
}

// stopAeron commits the decision to stop, and waits until the leader has carried it out.
func (s *Service) stopAeron(
	ctx context.Context, caller Caller, id catalog.RecordingID, change catalog.AeronChange,
) (catalog.Outcome, error) {
	outcome, err := s.changeAeron(ctx, caller, id, change)
	if err != nil {
		return outcome, err
	}
	_, err = s.awaitApplied(ctx, func(c *catalog.Catalog) bool {
		r := c.Recordings.Get(id)
		return r == nil || !r.Has(catalog.IsEnding)
	})
	return outcome, err
}

// UpdateAeronChannel changes the channel in a recording's descriptor. Its native name stays. It works on any member.
func (s *Service) UpdateAeronChannel(ctx context.Context, caller Caller, id catalog.RecordingID, channel string) error {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return err
	}
	if err := rules.CheckDescriptor(channel); err != nil {
		return err
	}
	// It is only stored, so it may be one that this archive could not record.
	if !strings.HasPrefix(channel, "aeron:") {
		return fault.New(fault.Invalid,
			"%.64q is not an Aeron channel; write it as aeron:udp?endpoint=HOST:PORT", channel)
	}
	_, err := s.changeAeron(ctx, caller, id, catalog.AeronChange{Channels: new(bothFormsOf(channel))})
	return err
}
