package aeron

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/record"
)

func (s *session) start(ctx context.Context, j job) (int64, error) { return s.subscribe(ctx, j, 0) }

func (s *session) extend(ctx context.Context, j job) (int64, error) {
	id, err := j.recording()
	if err != nil {
		return 0, err
	}
	return s.subscribe(ctx, j, id)
}

func (s *session) subscribe(ctx context.Context, j job, extends catalog.RecordingID) (int64, error) {
	request := j.request
	s.recording.Store(int64(request.Correlation))
	id, err := s.door.recorder.Subscribe(ctx, s.caller, s.stream.host(), record.Request{
		Channel:  request.Channel,
		Stream:   j.streamID(),
		Local:    request.Location == control.Local,
		AutoStop: request.AutoStop,
		Extend:   extends,
		Asker:    catalog.Asker{ControlSession: int64(s.id), Correlation: int64(request.Correlation)},
	})
	return int64(id), err
}

func (s *session) stopByChannel(ctx context.Context, j job) (int64, error) {
	which := api.AeronUnsubscribe{Channel: j.request.Channel, Stream: j.streamID()}
	return 0, s.door.service.UnsubscribeAeron(ctx, s.caller, which)
}

func (s *session) stopBySubscription(ctx context.Context, j job) (int64, error) {
	if j.request.ID < 1 {
		return 0, control.Errorf(control.UnknownSubscription,
			"there is no subscription %d; listRecordingSubscriptions has their ids", j.request.ID)
	}
	which := api.AeronUnsubscribe{ID: catalog.SubscriptionID(j.request.ID)}
	return 0, s.door.service.UnsubscribeAeron(ctx, s.caller, which)
}

func (s *session) stopByRecording(ctx context.Context, j job) (int64, error) {
	id, err := j.recording()
	if err != nil {
		return 0, err
	}
	wasActive, err := s.door.service.StopAeron(ctx, s.caller, id)
	if wasActive {
		return 1, err
	}
	return 0, err
}
