package cluster

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/model"
)

const (
	// sizeCheckEvery bounds by how much a fast producer overshoots a size limit.
	sizeCheckEvery = 25 * time.Millisecond
	// ageCheckEvery is longer, since that check reads index files.
	ageCheckEvery = time.Second
)

func (e *epoch) setRetention(r *http.Request, request api.Retain) (model.Recording, error) {
	return e.operate(r, request.Once, func(_ *catalog.Recording, mutation catalog.Mutation) error {
		mutation.Retain = &request.Retention
		return e.commit(r.Context(), mutation)
	})
}

// previewRetention says what some limits would delete if they were set now.
func (e *epoch) previewRetention(r *http.Request, _ api.None) (catalog.Range, error) {
	p := parametersOf(r)
	limit := func(name string) int64 { return int64(min(*cmp.Or(p.number(name), new(uint64)), math.MaxInt64)) }
	limits := catalog.Retention{MaxBytes: limit("max_bytes"), MaxAge: time.Duration(limit("max_age_ns"))}
	id, err := recordingID(r)
	if err = cmp.Or(p.err, err); err == nil {
		_, err = e.confirm(r.Context())
	}
	if err != nil {
		return catalog.Range{}, err
	}
	s, v, err := e.whole(r.Context(), id)
	if err != nil {
		return catalog.Range{}, err
	}
	start, err := e.retainedFrom(s, v, limits)
	if err != nil {
		return catalog.Range{}, fault.New(fault.Unavailable, "%v", err)
	}
	return catalog.Range{First: v.Recording.Start, End: start}, nil
}

// enforceRetention purges the segments that have outlived their recording's limits, and ends lapsed
// leases. A hold that is set meanwhile is safe, since the state machine judges each purge again.
func (e *epoch) enforceRetention() {
	log := e.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	var agesChecked time.Time
	for wait.Sleep(e.ctx, sizeCheckEvery) {
		changed, idle := e.plane.Changed.Next(), true
		byAge := time.Since(agesChecked) >= ageCheckEvery
		if byAge {
			agesChecked = time.Now()
		}
		for _, r := range e.plane.Reconciled().Recordings {
			if r.Retention == (catalog.Retention{}) && r.Leases == nil {
				continue
			}
			idle = false
			err := errors.Join(e.endLapsedLeases(r), e.expire(r.ID, byAge))
			overtaken := errors.Is(err, fault.Unavailable) || errors.Is(err, fault.Conflict) || errors.Is(err, fault.NotFound)
			if err != nil && e.ctx.Err() == nil && !overtaken {
				log.Warn().Err(err).Uint64("recording", uint64(r.ID)).Msg("cannot apply the retention limits yet")
			}
		}
		if idle {
			select {
			case <-changed:
			case <-e.ctx.Done():
			}
		}
	}
}

func (e *epoch) expire(id catalog.RecordingID, byAge bool) error {
	s, err := e.plane.Replica(id)
	if err != nil {
		return err
	}
	// Format 1 cannot judge a detach that comes in between, so none may.
	if !e.detaching.TryLock() {
		return nil
	}
	defer e.detaching.Unlock()
	v := s.View()
	r, limits := v.Recording, v.Recording.Retention
	if !v.Leading && !r.Stopped || v.Held < v.Commit || retentionPaused(e.store.Applied(), r) {
		return nil
	}
	if !byAge {
		limits.MaxAge = 0
	}
	start, err := e.retainedFrom(s, v, limits)
	if start == r.Start {
		return err
	}
	// The newest segment can go only once it is certain that no message will be added to it.
	if start == v.Commit && !s.EndSegment(start) {
		return nil
	}
	detach, err := detachTo(s.Log(), r, start)
	if err != nil {
		return err
	}
	detach.Delete, detach.Expire = true, true
	return e.commit(e.ctx, catalog.Mutation{Recording: id, Detach: detach})
}

// retentionPaused reports whether the catalog's format leaves no way to delete some of a recording
// and spare its detached segments.
func retentionPaused(c *catalog.Catalog, r *catalog.Recording) bool {
	return c.Format() == catalog.Format1 && r.DeletedBelow < r.Start && r.Retention != catalog.Retention{}
}

// retainedFrom returns the position from which the limits keep a recording. A size limit always keeps
// the newest segment. After an error, that is as far as it got.
func (e *epoch) retainedFrom(s *plane.Replica, v *plane.View, limits catalog.Retention) (batch.Position, error) {
	start, bytes := v.Recording.Start, s.Log().BytesFrom(0)
	tooLarge := func() bool { return limits.MaxBytes > 0 && bytes > limits.MaxBytes }
	if limits.MaxAge == 0 && !tooLarge() {
		return start, nil
	}
	segments, needed := committedSegments(s, v), e.store.Applied().NeededFrom(v.Recording)
	for i, segment := range segments {
		newest := i == len(segments)-1
		if segment.End > needed || newest && segment.End != s.Log().End() {
			break
		}
		if newest || !tooLarge() {
			if limits.MaxAge == 0 {
				break
			}
			// Each segment is judged by its own last message, since a migration may have put them out of order.
			last, err := s.Log().TimeBefore(segment.End)
			if err != nil || !e.expired(last, limits) {
				return start, err
			}
		}
		start, bytes = segment.End, bytes-segment.Bytes
	}
	return start, nil
}

func (e *epoch) expired(stamped batch.Time, limits catalog.Retention) bool {
	return limits.MaxAge > 0 && time.Duration(e.clock.ForAges()-stamped) > limits.MaxAge
}

// checkOutlastsLimits refuses to attach the staged segments from first on if retention would delete
// them again, and with them what may be their last copy.
func (e *epoch) checkOutlastsLimits(ctx context.Context, r *catalog.Recording, first batch.Position) error {
	limits := r.Retention
	if limits == (catalog.Retention{}) {
		return nil
	}
	log, err := e.logAsOf(ctx, 0, r.ID)
	if err != nil {
		return err
	}
	staging, err := log.Staging()
	if err != nil {
		return err
	}
	bytes, oldest, err := staging.Measure(first)
	if err != nil {
		return fault.New(fault.Unavailable, "%v", err)
	}
	if tooLarge := limits.MaxBytes > 0 && bytes+log.BytesFrom(0) > limits.MaxBytes; tooLarge || e.expired(oldest, limits) {
		return fault.New(fault.Conflict, "the limits of recording %d would delete the attached segments at once; "+
			"raise or remove them with \"clusterctl retain\", or attach less with --from", r.ID)
	}
	return nil
}
