package segments

import (
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/grid"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	// firstRelief is how much a lack of disk frees at first. That doubles for as long as the lack lasts.
	firstRelief = 4 << 20
	mostRelief  = 16 << 30
	// reliefShows is how long the members take to delete files, and to tell the leader of the room.
	reliefShows = 2 * rules.Beat
	// localTurn is how long the limits keep a lack of disk waiting.
	localTurn = time.Second
)

// EnforceLocalLimits is a leader's duty. It leaves to the cold store what is over a recording's local limits, and
// the oldest files of all while a member is short of disk. It goes by the catalog alone, so the next leader carries on.
func (f *Files) EnforceLocalLimits(e *epoch.Epoch) {
	if f.Cold == nil {
		return
	}
	k := &keeper{
		files: f, epoch: e, dues: localDues{defaults: f.Cold.Defaults}, wanted: firstRelief,
		log: f.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}),
	}
	defer f.Plane.SetRelieving(false)
	for ctx := e.Context(); ctx.Err() == nil; {
		changed := f.Plane.Changed.Next()
		pressure, pressureMoved := f.Plane.Pressure()
		failure := errors.Join(k.relieve(pressure), k.applyLimits())
		var tick <-chan time.Time
		switch {
		case failure != nil:
			wait.Tick(ctx, ageCheckEvery)
			continue
		case pressure != rules.Roomy:
			wait.Sleep(ctx, reliefShows)
			continue
		case k.dues.pending():
			tick = time.After(grid.Until(ageCheckEvery))
		}
		select {
		case <-changed:
		case <-pressureMoved:
		case <-tick:
		case <-ctx.Done():
		}
	}
}

// keeper is the state of EnforceLocalLimits.
type keeper struct {
	files  *Files
	epoch  *epoch.Epoch
	log    zerolog.Logger
	dues   localDues
	wanted int64 // bytes for the next relief
}

// relieve frees one round's worth of files, those of the oldest recordings first.
func (k *keeper) relieve(pressure rules.Pressure) (failure error) {
	plane := k.files.Plane
	left := k.wanted
	defer func() {
		relieved := left < k.wanted
		plane.SetRelieving(relieved)
		if relieved {
			k.wanted = min(2*k.wanted, mostRelief)
		} else {
			k.wanted = firstRelief
		}
	}()
	if pressure == rules.Roomy {
		return nil
	}
	c := plane.Reconciled()
	for r := range c.Recordings.With(catalog.HasSpareFiles) {
		from, bytes := rules.RelieveFrom(k.keeping(c, r, r), pressure, left)
		if from == r.LocalStart() {
			continue
		}
		plane.SetRelieving(true)
		freed, err := k.offload(r.ID, from)
		if freed {
			left -= bytes
		}
		failure = errors.Join(failure, err)
		if left <= 0 || errors.Is(err, errStoreNotShared) || k.epoch.Ended() {
			break
		}
	}
	if left < k.wanted {
		return nil // there is no reason to slow down while others get on
	}
	return failure
}

// applyLimits takes one step with each chain that is due. A step changes the catalog, which makes it due again.
func (k *keeper) applyLimits() (failure error) {
	c, now := k.files.Plane.Reconciled(), k.files.Clock.ForAges()
	began := time.Now()
	for owner := range k.dues.due(c, now) {
		next, err := k.applyLimitsOf(c, owner, now)
		k.dues.postpone(owner.ID, next)
		failure = errors.Join(failure, err)
		if time.Since(began) > localTurn || errors.Is(err, errStoreNotShared) || k.epoch.Ended() {
			break
		}
	}
	return failure
}

// applyLimitsOf returns when the limits are next worth a look. A chain's newest day has those of the whole chain,
// and any other day only its own.
func (k *keeper) applyLimitsOf(
	c *catalog.Catalog, owner *catalog.Recording, now batch.Time,
) (next batch.Time, err error) {
	day, limits := owner, rules.LocalLimitsOf(owner.Retention, rules.LocalLimits{})
	if !owner.Rolled() {
		day, limits = c.OldestSpareDay(owner), rules.LocalLimitsOf(owner.Retention, k.dues.defaults)
	}
	if day == nil {
		return rules.Never, nil
	}
	from, next := rules.KeepFrom(k.keeping(c, day, owner), limits, now)
	if from == day.LocalStart() {
		return next, nil
	}
	if _, err := k.offload(day.ID, from); err != nil {
		return 0, err
	}
	return next, nil
}

// keeping describes a day, and counts the files from there up to a later one. It opens nothing.
func (k *keeper) keeping(c *catalog.Catalog, day, last *catalog.Recording) rules.Keeping {
	plane := k.files.Plane
	keeping := rules.Keeping{
		Start:   day.LocalStart(),
		Spare:   c.UploadedSegments(day.ID, day.SparePart()),
		Bytes:   plane.Bytes(day.ID),
		Growing: catalog.Unbounded,
	}
	if day.Stopped {
		// A new leader may still be copying the files, and no change of the catalog would make it look again.
		keeping.Bytes = max(keeping.Bytes, keeping.SpareBytes())
	}
	if day.ID != last.ID {
		keeping.Bytes += rules.BytesAfter(c, day, plane.Bytes(last.ID))
	}
	if replica := plane.Opened(day.ID); replica != nil && !day.Stopped {
		keeping.Growing = replica.Log().NewestSegment()
	}
	return keeping
}

func (k *keeper) offload(id catalog.RecordingID, below batch.Position) (freed bool, err error) {
	freed, err = k.files.offload(k.epoch, id, below)
	if err != nil && !k.epoch.Ended() && !errors.Is(err, fault.NotFound) {
		k.log.Warn().Err(err).Uint64("recording", uint64(id)).Msg("cannot leave files to the cold store yet")
	}
	return freed, err
}
