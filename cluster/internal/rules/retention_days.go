package rules

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// BytesAfter returns the size of the days that follow one which has rolled. newestBytes is that of the chain's newest
// day, which the catalog does not know.
func BytesAfter(c *catalog.Catalog, day *catalog.Recording, newestBytes int64) int64 {
	next := c.Recordings.Get(day.Next)
	if next == nil {
		return 0
	}
	return c.NewestDay(day).BytesBefore - next.BytesBefore + newestBytes
}

// IsWhollyBeyond reports whether the catalog alone shows that all of a day that has rolled is beyond its chain's limits.
// If not, RetainFrom may still find so from its segments. later is the size of the days after it.
func IsWhollyBeyond(c *catalog.Catalog, day *catalog.Recording, later int64, limits catalog.Retention, now batch.Time) bool {
	newest := day.StoppedAt // a day without messages ages from its end
	if next := c.Recordings.Get(day.Next); next != nil && day.Start < day.Stop {
		newest = next.Gone.Newest
	}
	return TooLarge(limits, later) || TooOld(limits, newest, now)
}

// MayRemoveDay reports whether retention may take a day that is beyond the limits out of the catalog. Detached
// segments would go with it, and retention spares those.
func MayRemoveDay(c *catalog.Catalog, day *catalog.Recording) bool {
	return day.Rolled() && c.NeededFrom(day) >= day.Stop && !day.Has(catalog.HasDetached)
}
