package segments

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// A chain's newest day has its limits, and they act on its oldest. So a look costs the same however many days
// lie between.

// expireDays applies a chain's limits to the days before its newest, for one turn.
func (f *Files) expireDays(e *epoch.Epoch, chain catalog.RecordingID, byAge bool) error {
	for began := time.Now(); time.Since(began) < stoppedTurn; {
		c := f.Plane.Reconciled()
		newest := c.NewestOfChain(chain)
		if newest == nil || newest.Previous == 0 {
			return nil
		}
		oldest := c.OldestDay(newest)
		later := f.bytesAfter(c, oldest)
		switch {
		case rules.IsWhollyBeyond(c, oldest, later, newest.Retention, f.Clock.ForAges()) && rules.MayRemoveDay(c, oldest):
			if err := removeDay(e, oldest.ID); err != nil {
				return err
			}
		case f.frontMayBeBeyond(c, oldest, later, byAge):
			return f.expire(e, oldest.ID, byAge)
		default:
			return nil
		}
	}
	return nil
}

func removeDay(e *epoch.Epoch, id catalog.RecordingID) error {
	return e.Commit(e.Context(), catalog.Mutation{Recording: id, Purge: true, Expired: true})
}

// frontMayBeBeyond reports whether a chain's oldest day is worth opening.
func (f *Files) frontMayBeBeyond(c *catalog.Catalog, oldest *catalog.Recording, later int64, byAge bool) bool {
	limits := c.NewestDay(oldest).Retention
	tooLarge := rules.TooLarge(limits, f.Plane.HistoryBytes(oldest.ID)+later)
	mayBeTooOld := byAge && limits.MaxAge > 0
	rest, resting := f.Plane.Resting(oldest.ID)
	if !resting {
		return tooLarge || mayBeTooOld
	}
	tooOld := mayBeTooOld && rules.TooOld(limits, rest.FirstNewest, f.Clock.ForAges())
	needed := c.NeededFrom(oldest) < rest.FirstEnd
	return (tooLarge || tooOld) && !needed && oldest.Start < oldest.Stop
}

// bytesAfter is the size of the days that follow one, if any do.
func (f *Files) bytesAfter(c *catalog.Catalog, day *catalog.Recording) int64 {
	return rules.BytesAfter(c, day, f.Plane.HistoryBytes(c.NewestDay(day).ID))
}

// previewDays is PreviewRetention for limits on a whole chain.
func (f *Files) previewDays(
	ctx context.Context, e *epoch.Epoch, c *catalog.Catalog, newest *catalog.Recording, limits catalog.Retention,
) (catalog.Range, error) {
	oldest := c.OldestDay(newest)
	var end batch.Position
	for day := range c.Days(oldest) {
		later := f.bytesAfter(c, day)
		end = day.Stop
		skipsTheSegments := day.Rolled() && rules.IsWhollyBeyond(c, day, later, limits, f.Clock.ForAges())
		if !skipsTheSegments || c.KeptFrom(day) < day.Stop {
			expiring, err := f.previewDay(ctx, e, day.ID, limits, later)
			if err != nil {
				return catalog.Range{}, err
			}
			end = expiring.End
		}
		if end < day.Stop || day.Has(catalog.HasDetached) {
			break
		}
	}
	return catalog.Range{First: oldest.Start, End: end}, nil
}
