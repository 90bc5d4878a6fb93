package cluster

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/signal"
)

const (
	// sizeCheckEvery bounds by how much a fast producer overshoots a size limit.
	sizeCheckEvery = 25 * time.Millisecond
	// ageCheckEvery is longer, since that check reads index files.
	ageCheckEvery = time.Second
)

func (e *epoch) setRetention(r *http.Request, request api.Retain) (client.Recording, error) {
	return e.operate(r, request.Once, func(_ *catalog.Recording, mutation catalog.Mutation) error {
		mutation.Retain = &request.Retention
		return e.commit(r.Context(), mutation)
	})
}

func (e *epoch) setHold(r *http.Request, request api.Hold) (client.Recording, error) {
	if request.Position == nil {
		return client.Recording{}, errNoPosition
	}
	return e.operate(r, request.Once, func(recording *catalog.Recording, mutation catalog.Mutation) error {
		if end := e.present(recording, "").End; *request.Position > end {
			return outOfRange(recording, *request.Position, end)
		}
		mutation.Hold = &catalog.Hold{Name: request.Name, Position: *request.Position}
		return e.commit(r.Context(), mutation)
	})
}

func (e *epoch) releaseHold(r *http.Request, request api.Hold) (client.Recording, error) {
	if request.Name == "" {
		return client.Recording{}, fault.New(fault.Invalid, "the request names no hold; add a name")
	}
	return e.operate(r, request.Once, func(_ *catalog.Recording, mutation catalog.Mutation) error {
		mutation.Release = request.Name
		return e.commit(r.Context(), mutation)
	})
}

// enforceRetention purges the segments that have outlived their recording's limits. A hold that is
// set meanwhile is safe, since the state machine judges each purge again.
func (e *epoch) enforceRetention() {
	log := e.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	var agesChecked time.Time
	for signal.Sleep(e.ctx, sizeCheckEvery) {
		changed, limited, ages := e.plane.Changed.Next(), false, time.Since(agesChecked) >= ageCheckEvery
		if ages {
			agesChecked = time.Now()
		}
		for _, r := range e.plane.Catalog().Recordings {
			if r.Retention == (catalog.Retention{}) {
				continue
			}
			limited = true
			if err := e.expire(e.ctx, r.ID, ages); err != nil && e.ctx.Err() == nil && !errors.Is(err, fault.Unavailable) && !errors.Is(err, fault.Conflict) {
				log.Warn().Err(err).Uint64("recording", uint64(r.ID)).Msg("cannot apply the retention limits yet")
			}
		}
		if !limited {
			select {
			case <-changed:
			case <-e.ctx.Done():
			}
		}
	}
}

func (e *epoch) expire(ctx context.Context, id catalog.RecordingID, byAge bool) error {
	s, err := e.plane.Stream(id)
	if err != nil {
		return nil // purged meanwhile
	}
	v := s.View()
	if !v.Leading && !v.Recording.Stopped || v.Held < v.Commit {
		return nil
	}
	start, err := retainedFrom(s, v, byAge)
	if err != nil || start <= v.Recording.Start {
		return err
	}
	return e.detach(ctx, catalog.Mutation{Recording: id}, start, true)
}

// retainedFrom returns the first position of the oldest segment to keep. The newest is always kept.
func retainedFrom(s *plane.Stream, v *plane.View, byAge bool) (batch.Position, error) {
	r, bytes := v.Recording, s.Log().BytesFrom(0)
	tooLarge := func() bool { return r.Retention.MaxBytes > 0 && bytes > r.Retention.MaxBytes }
	if byAge = byAge && r.Retention.MaxAge > 0; !byAge && !tooLarge() {
		return r.Start, nil
	}
	segments, start, young, held := committedSegments(s, v), r.Start, r.Start, catalog.Unbounded
	if hold, exists := r.LowestHold(); exists {
		held = hold.Position
	}
	if byAge && len(segments) > 1 {
		var err error
		if young, err = s.Log().PositionAt(batch.Time(time.Now().UnixNano() - int64(r.Retention.MaxAge))); err != nil {
			return start, err
		}
	}
	for ; len(segments) > 1 && segments[0].End <= held && (tooLarge() || segments[0].End <= young); segments = segments[1:] {
		start, bytes = segments[0].End, bytes-segments[0].Bytes
	}
	return start, nil
}
