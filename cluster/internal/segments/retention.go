package segments

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/grid"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	// sizeCheckEvery bounds by how much a fast producer overshoots a size limit.
	sizeCheckEvery = 25 * time.Millisecond
	// ageCheckEvery is longer, since that check reads index files.
	ageCheckEvery = time.Second
	// stoppedTurn is how long stopped recordings, of which any number may be due, keep the active ones waiting.
	stoppedTurn = ageCheckEvery / 4
)

// PreviewRetention returns the positions that some limits would delete if they were set now.
func (f *Files) PreviewRetention(
	ctx context.Context, e *epoch.Epoch, id catalog.RecordingID, limits catalog.Retention,
) (catalog.Range, error) {
	c := f.Plane.Reconciled()
	if r := c.Recordings.Get(id); r != nil && r.Previous != 0 && !r.Rolled() {
		return f.previewDays(ctx, e, c, r, limits)
	}
	return f.previewDay(ctx, e, id, limits, 0)
}

// previewDay counts later bytes towards the size.
func (f *Files) previewDay(
	ctx context.Context, e *epoch.Epoch, id catalog.RecordingID, limits catalog.Retention, later int64,
) (catalog.Range, error) {
	replica, view, err := e.Whole(ctx, id)
	if err != nil {
		return catalog.Range{}, err
	}
	defer replica.Release()
	// What only waits for its upload will go too.
	start, err := f.retainSparing(replica.Log(), view, limits, later, f.Store.Applied().KeptFrom)
	if err != nil {
		return catalog.Range{}, fault.New(fault.Unavailable, "%v", err)
	}
	return catalog.Range{First: view.Recording.Start, End: start}, nil
}

// EnforceRetention is a leader's duty. It purges the segments that rules.RetainFrom lets go, and ends
// lapsed leases. A hold that is set meanwhile is safe, since the catalog judges each purge again.
func (f *Files) EnforceRetention(e *epoch.Epoch) {
	ctx := e.Context()
	log := f.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	warn := func(id catalog.RecordingID, err error) {
		if err != nil && !e.Ended() && !overtaken(err) {
			log.Warn().Err(err).Uint64("recording", uint64(id)).Msg("cannot apply the retention limits yet")
		}
	}
	stopped := expiries{resting: f.Plane.Resting}
	var agesChecked time.Time
	var looks lookout
	for wait.Sleep(ctx, looks.pause(f.Plane.Written(), time.Now())) {
		changed := f.Plane.Changed.Next()
		c := f.Plane.Reconciled()
		if c.Recordings.Count(catalog.HasRetention)+c.Recordings.Count(catalog.HasLeases) == 0 {
			stopped.forget()
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		byAge := time.Since(agesChecked) >= ageCheckEvery
		for r := range c.Recordings.With(catalog.LimitsEarlierDays) {
			if byAge || !r.Stopped {
				warn(r.ID, f.expireDays(e, r.Chain, byAge))
			}
		}
		for r := range c.Recordings.Active() {
			if r.Has(catalog.HasRetention) && r.Previous == 0 {
				warn(r.ID, f.expire(e, r.ID, byAge))
			}
		}
		if !byAge {
			continue
		}
		agesChecked = time.Now()
		for r := range c.Recordings.With(catalog.HasLeases) {
			warn(r.ID, f.endLapsedLeases(e, r))
		}
		for id := range stopped.due(c, f.Clock.ForAges()) {
			warn(id, f.expire(e, id, byAge))
			if e.Ended() || time.Since(agesChecked) >= stoppedTurn {
				break
			}
		}
	}
}

// lookout spaces the looks at the limits. Sizes grow only with appends, so a leader without any looks on the beat,
// for which it wakes anyway.
type lookout struct {
	written int64
	moved   time.Time // when written was last seen to change
}

func (l *lookout) pause(written int64, now time.Time) time.Duration {
	if written != l.written {
		l.written, l.moved = written, now
	}
	if now.Sub(l.moved) < ageCheckEvery {
		return sizeCheckEvery
	}
	return grid.Next(now, rules.Beat).Sub(now)
}

// overtaken reports whether a purge failed only because something else happened first.
func overtaken(err error) bool {
	return errors.Is(err, fault.Unavailable) || errors.Is(err, fault.Conflict) || errors.Is(err, fault.NotFound)
}

func (f *Files) expire(e *epoch.Epoch, id catalog.RecordingID, byAge bool) error {
	replica, err := f.Plane.Replica(id)
	if err != nil {
		return err
	}
	defer replica.Release()
	// A catalog of format 1 would delete whatever a detach put aside between this look and the purge.
	if !f.trimming.TryTake() {
		return nil
	}
	defer f.trimming.Release()

	view := replica.View()
	r := view.Recording
	c := f.Store.Applied()
	endKnown := view.Leading || r.Stopped
	if !endKnown || view.Held < view.Commit || r.Previous != 0 || rules.RetentionPaused(c, r) {
		return nil
	}
	// Whatever a failed search did find to delete goes now, and the next look meets the failure again.
	start, err := f.retainFrom(replica.Log(), view, looked(r.Retention, byAge), 0)
	if r.Rolled() {
		chainLimits := looked(c.NewestDay(r).Retention, byAge)
		byChain, failure := f.retainFrom(replica.Log(), view, chainLimits, f.bytesAfter(c, r))
		start, err = max(start, byChain), errors.Join(err, failure)
	}
	if start == r.Start {
		return err
	}
	if start == r.Stop && rules.MayRemoveDay(c, r) {
		return removeDay(e, id)
	}
	// The newest segment can go only once it is certain that no message will be added to it.
	if start == view.Commit && !replica.EndSegment(start) {
		return nil
	}
	detach, err := detachTo(e, replica, r, start)
	if err != nil {
		return err
	}
	detach.Delete = true
	detach.Expire = true
	return e.Commit(e.Context(), catalog.Mutation{Recording: id, Detach: detach})
}

// looked returns the limits that one look applies.
func looked(limits catalog.Retention, byAge bool) catalog.Retention {
	if !byAge {
		limits.MaxAge = 0
	}
	return limits
}

// retainFrom counts later bytes, those of the days that follow, towards the size.
func (f *Files) retainFrom(
	log *store.Log, view *plane.View, limits catalog.Retention, later int64,
) (batch.Position, error) {
	return f.retainSparing(log, view, limits, later, f.Store.Applied().NeededFrom)
}

func (f *Files) retainSparing(
	log *store.Log, view *plane.View, limits catalog.Retention, later int64,
	neededFrom func(*catalog.Recording) batch.Position,
) (batch.Position, error) {
	bytes := log.HistoryBytes()
	// Most looks end here, which spares them a list of the segments.
	if limits.MaxAge == 0 && !rules.TooLarge(limits, bytes+later) {
		return view.Recording.Start, nil
	}
	aging := rules.Aging{
		Start:      view.Recording.Start,
		Bytes:      bytes,
		End:        log.End(),
		Later:      later,
		NeededFrom: neededFrom(view.Recording),
		TimeBefore: log.TimeBefore,
	}
	// A cold part may have years of segments, of which a look seldom needs more than the first two.
	for mostCold := 2; ; mostCold *= 8 {
		var more bool
		aging.Segments, more = oldestCommitted(log, view.Commit, mostCold)
		start, err := rules.RetainFrom(aging, limits, f.Clock.ForAges())
		if !more || err != nil || start < aging.Segments[mostCold-1].First {
			return start, err
		}
	}
}

func (f *Files) endLapsedLeases(e *epoch.Epoch, r *catalog.Recording) error {
	for _, lease := range r.Leases {
		if lease.Lapses > f.Clock.ForAges() {
			continue
		}
		f.Log.Warn().Uint64("recording", uint64(r.ID)).Str("lease", lease.Name).
			Msg("a replication has been away too long; retention no longer waits for it")
		ending := catalog.Mutation{Recording: r.ID, Lease: &catalog.Lease{Name: lease.Name}}
		if err := e.Commit(e.Context(), ending); err != nil {
			return err
		}
	}
	return nil
}
