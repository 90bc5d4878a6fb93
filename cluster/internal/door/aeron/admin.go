package aeron

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/replicate"
)

func (s *session) updateChannel(ctx context.Context, j job) (int64, error) {
	id, err := j.recording()
	if err != nil {
		return 0, err
	}
	return 0, s.door.service.UpdateAeronChannel(ctx, s.caller, id, j.request.Channel)
}

func (s *session) detachSegments(ctx context.Context, j job) (int64, error) {
	id, err := j.recording()
	if err != nil {
		return 0, err
	}
	return 0, s.door.service.DetachAeronSegments(ctx, s.caller, id, j.request.Position)
}

func (s *session) attachSegments(ctx context.Context, j job) (int64, error) {
	id, err := j.recording()
	if err != nil {
		return 0, err
	}
	return s.door.service.AttachAeronSegments(ctx, s.caller, id)
}

func (s *session) truncate(ctx context.Context, j job) (int64, error) {
	return s.delete(j, func(id catalog.RecordingID) (int64, error) {
		return s.door.service.TruncateAeron(ctx, s.caller, id, j.request.Position)
	})
}

func (s *session) purge(ctx context.Context, j job) (int64, error) {
	return s.delete(j, func(id catalog.RecordingID) (int64, error) {
		return s.door.service.PurgeAeron(ctx, s.caller, id)
	})
}

func (s *session) purgeSegments(ctx context.Context, j job) (int64, error) {
	return s.delete(j, func(id catalog.RecordingID) (int64, error) {
		return s.door.service.PurgeAeronSegments(ctx, s.caller, id, j.request.Position)
	})
}

func (s *session) deleteDetached(ctx context.Context, j job) (int64, error) {
	return s.delete(j, func(id catalog.RecordingID) (int64, error) {
		return s.door.service.DeleteDetachedAeron(ctx, s.caller, id)
	})
}

// delete follows its OK with the signal by which a stock archive says that the files are gone. Clients wait
// for that, though here the work is done by the time of the OK.
func (s *session) delete(j job, work func(catalog.RecordingID) (segments int64, err error)) (int64, error) {
	id, err := j.recording()
	if err != nil {
		return 0, err
	}
	segments, err := work(id)
	if err != nil {
		return 0, err
	}
	s.post(&control.Signal{
		Session: s.id, Correlation: j.request.Correlation, Kind: control.SignalDelete,
		Recording: int64(id), Subscription: control.Null, Position: control.Null,
	})
	return segments, nil
}

func (s *session) replicate(ctx context.Context, j job) (int64, error) {
	asker := replicate.Asker{
		Caller: s.caller,
		Host:   s.stream.host(),
		Right:  s.right,
		Signal: func(signal *control.Signal) {
			signal.Session = s.id
			s.post(signal)
		},
		Failed: func(id replicate.ID, cause error) { s.postFailure(control.CorrelationID(id), cause) },
	}
	id, err := s.door.replicator.Start(ctx, asker, j.request)
	return int64(id), err
}

func (s *session) stopReplication(_ context.Context, j job) (int64, error) {
	return 0, s.door.replicator.Stop(s.caller, replicate.ID(j.request.ID))
}
