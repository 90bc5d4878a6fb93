package segments

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

const (
	// offloadStep is about how many bytes one entry gives up, so that a long backlog is freed as it is checked.
	offloadStep = 256 << 20
	// objectCheckLimit is how long reading back one object may take.
	objectCheckLimit = 5 * time.Minute
)

// Cold is what Files needs of a member's cold store.
type Cold struct {
	// Check reads an object back. It is fault.Damaged if that is missing or damaged.
	Check func(context.Context, catalog.Object) error
	// CheckShared fails unless the other members find the same store, with those objects in it.
	CheckShared func(ctx context.Context, e *epoch.Epoch, keys ...string) error
	// Defaults are for the recordings that have no local limits of their own.
	Defaults rules.LocalLimits
}

// errStoreNotShared marks a failure that any other recording would meet too.
var errStoreNotShared = errors.New("the members cannot rely on the cold store")

func errChangedMeanwhile(id catalog.RecordingID) error {
	return fault.New(fault.Unavailable, "recording %d has changed meanwhile", id)
}

// offload has every member delete a recording's files below a position, or as many of them as one step allows. It
// first reads their objects back, however long ago those were uploaded, since they are about to be the only copy.
func (f *Files) offload(e *epoch.Epoch, id catalog.RecordingID, below batch.Position) (freed bool, err error) {
	ctx := e.Context()
	replica, view, err := e.Whole(ctx, id)
	if err != nil {
		return false, err
	}
	defer replica.Release()
	c, r, log := f.Store.Applied(), view.Recording, replica.Log()
	end := log.End()
	below = min(below, view.Commit)
	if below == end && end > 0 && !c.MayEndSegment(r, end) {
		below--
	}
	to := offloadBoundary(log.Segments(), end, below)
	if to <= r.LocalStart() {
		return false, nil
	}
	last := c.Objects.At(id, to-1)
	if last == nil {
		return false, errChangedMeanwhile(id)
	}
	// The store comes first. In a wrong one, every object would pass for missing.
	if err := f.Cold.CheckShared(ctx, e); err != nil {
		return false, fmt.Errorf("%w: %w", errStoreNotShared, err)
	}
	if err := f.checkObjects(e, c, id, catalog.Range{First: r.LocalStart(), End: to}); err != nil {
		return false, err
	}
	if err := f.Cold.CheckShared(ctx, e, last.Object.Key()); err != nil {
		return false, err
	}

	// A file goes whole. So a message that is added after this point must begin another, or it would go too.
	endsSegment := !beginsSegment(log.Segments(), to)
	if endsSegment && !replica.EndSegment(to) {
		return false, fault.New(fault.Unavailable, "recording %d has grown meanwhile", id)
	}
	producers, err := log.ProducersAt(to, e.Absent(replica))
	if err != nil {
		return false, err
	}
	offload := catalog.Offload{
		Recording: id, From: r.LocalStart(), To: r.CursorAt(to), EndsSegment: endsSegment, Producers: producers,
		Checked: c.LastObject,
	}
	err = e.Commit(ctx, catalog.Mutation{Cold: &catalog.ColdChange{Offload: &offload}})
	return err == nil, err
}

// offloadBoundary returns the furthest place within a step, and no further than a position, at which a segment
// begins or the log ends. It is 0 if there is none.
func offloadBoundary(segments []store.Segment, end, below batch.Position) (to batch.Position) {
	var bytes int64
	for i, segment := range segments {
		segmentEnd := end
		if i+1 < len(segments) {
			segmentEnd = segments[i+1].First
		}
		if segmentEnd > below || bytes >= offloadStep {
			break
		}
		to = segmentEnd
		bytes += segment.Size
	}
	return to
}

func beginsSegment(segments []store.Segment, position batch.Position) bool {
	at := store.SegmentAt(segments, position)
	return at >= 0 && segments[at].First == position
}

// checkObjects reads back those that hold a range. One that is missing or damaged is dropped from the catalog, and
// so gets uploaded again.
func (f *Files) checkObjects(e *epoch.Epoch, c *catalog.Catalog, id catalog.RecordingID, within catalog.Range) error {
	for row := range c.Objects.From(id, within.First) {
		if row.First >= within.End {
			break
		}
		ctx, cancel := context.WithTimeout(e.Context(), objectCheckLimit)
		err := f.Cold.Check(ctx, row.Object)
		cancel()
		if purged := f.Store.Applied().Objects.Get(row.Key()) == nil; purged {
			return errChangedMeanwhile(id) // the store may rightly have deleted it by now
		}
		if errors.Is(err, fault.Damaged) {
			f.Log.Warn().Err(err).Uint64("recording", uint64(id)).Msg("an object is not intact; uploading it again")
			missing := catalog.Mutation{Cold: &catalog.ColdChange{Missing: row.Number}}
			return errors.Join(err, e.Commit(e.Context(), missing))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
