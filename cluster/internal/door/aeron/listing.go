package aeron

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

// listingPage is how many descriptors a session holds while it sends them.
const listingPage = 500

// A listing has no OK. A client knows its end by getting as many as it asked for, or else by a code.

func (s *session) listOne(ctx context.Context, j job) (int64, error) {
	found, err := s.door.service.DescribeAeron(ctx, s.caller, catalog.RecordingID(max(j.request.Recording, 0)))
	if errors.Is(err, fault.NotFound) {
		s.respond(j.request.Correlation, control.NoMoreRecordings, j.request.Recording)
		return 0, errAnswered
	}
	if err == nil {
		err = s.sendDescriptor(j.request.Correlation, found)
	}
	return 0, cmp.Or(err, errAnswered)
}

func (s *session) list(ctx context.Context, j job) (int64, error) {
	listing := service.AeronListing{From: catalog.RecordingID(max(j.request.Recording, 0))}
	if j.request.Template == control.ListByChannel {
		listing.Stream = new(j.streamID())
		listing.Fragment = j.request.Channel
	}
	for wanted := int(j.request.Count); wanted > 0; {
		listing.Limit = min(wanted, listingPage)
		page, err := s.door.service.ListAeron(ctx, s.caller, listing)
		if err != nil {
			return 0, err
		}
		for _, found := range page {
			if err := s.sendDescriptor(j.request.Correlation, found); err != nil {
				return 0, err
			}
			listing.From = found.ID + 1
		}
		wanted -= len(page)
		if wanted == 0 {
			return 0, errAnswered
		}
		if len(page) < listing.Limit {
			break
		}
	}
	s.respond(j.request.Correlation, control.NoMoreRecordings, int64(listing.From))
	return 0, errAnswered
}

func (s *session) sendDescriptor(correlation control.CorrelationID, found service.AeronDescriptor) error {
	stopMillis := int64(control.Null)
	if !found.Stopped.IsZero() {
		stopMillis = found.Stopped.UnixMilli()
	}
	aeron := found.Aeron
	err := s.trySend(&control.Descriptor{
		Session:         s.id,
		Correlation:     correlation,
		Recording:       int64(found.ID),
		StartMillis:     found.Created.UnixMilli(),
		StopMillis:      stopMillis,
		Start:           aeron.Start,
		Stop:            found.Stop,
		InitialTermID:   aeron.Geometry.InitialTermID,
		SegmentLength:   aeron.SegmentLength,
		TermLength:      aeron.Geometry.TermLength,
		MTU:             aeron.Geometry.MTU,
		StreamSession:   int32(aeron.Session),
		Stream:          int32(found.Stream),
		StrippedChannel: aeron.Channel,
		OriginalChannel: aeron.OriginalChannel,
		SourceIdentity:  aeron.Source,
	})
	if errors.Is(err, fault.TooLarge) {
		return fault.New(fault.TooLarge, "the descriptor of recording %d is too long for this session's response "+
			"channel; connect with a controlTermBufferLength of 128k", found.ID)
	}
	return err
}

func (s *session) listSubscriptions(ctx context.Context, j job) (int64, error) {
	all, err := s.door.service.AeronSubscriptions(ctx, s.caller)
	if err != nil {
		return 0, err
	}
	request := j.request
	skip, wanted := request.Skip, request.Count
	for _, subscription := range all {
		otherStream := request.MatchStream && subscription.Stream != j.streamID()
		if otherStream || !strings.Contains(subscription.Channel, request.Channel) || wanted <= 0 {
			continue
		}
		if skip > 0 {
			skip--
			continue
		}
		s.send(&control.SubscriptionDescriptor{
			Session: s.id, Correlation: request.Correlation, Subscription: int64(subscription.ID),
			Stream: int32(subscription.Stream), StrippedChannel: subscription.Stripped,
		})
		wanted--
		if wanted == 0 {
			return 0, errAnswered
		}
	}
	s.respond(request.Correlation, control.NoMoreSubscriptions, 0)
	return 0, errAnswered
}

func (s *session) findLast(ctx context.Context, j job) (int64, error) {
	if j.request.Recording < 0 {
		return 0, control.Errorf(control.UnknownRecording,
			"the least recording id to search from is 0, not %d", j.request.Recording)
	}
	id, err := s.door.service.FindLastAeron(ctx, s.caller, service.AeronSearch{
		From:     catalog.RecordingID(j.request.Recording),
		Session:  catalog.SessionID(j.request.StreamSession),
		Stream:   j.streamID(),
		Fragment: j.request.Channel,
	})
	if id == 0 {
		return control.Null, err
	}
	return int64(id), err
}

func (s *session) position(ctx context.Context, j job) (int64, error) {
	id, err := j.recording()
	if err != nil {
		return 0, err
	}
	positions, err := s.door.service.AeronPositions(ctx, s.caller, id)
	if err != nil {
		return 0, err
	}
	asked := j.request.Template
	switch {
	case asked == control.StartPosition:
		return int64(positions.Start), nil
	case asked == control.StopPosition && positions.Active, asked == control.RecordingPosition && !positions.Active:
		return control.Null, nil
	}
	return int64(positions.End.Byte), nil
}
