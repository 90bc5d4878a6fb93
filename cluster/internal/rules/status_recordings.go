package rules

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// A status lists every recording while there are at most fewStopped stopped ones. Beyond that it lists the
// newestStopped of those, so that it costs no more after years than on the first day.
const (
	fewStopped    = 1000
	newestStopped = 100
)

// ShownInStatus returns the recordings that a status lists, in order of id. Among them are all that are
// active, and all that a problem may be about.
func ShownInStatus(c *catalog.Catalog, found Reports) []*catalog.Recording {
	all := &c.Recordings
	if all.Len()-all.Count(catalog.IsActive) <= fewStopped {
		return slices.Collect(all.All())
	}
	shown := map[catalog.RecordingID]*catalog.Recording{}
	for r := range all.Backward() {
		if len(shown) == newestStopped {
			break
		}
		if r.Stopped {
			shown[r.ID] = r
		}
	}
	for _, trait := range []catalog.Trait{
		catalog.IsActive, catalog.IsReplicating, catalog.HasFailedReplication, catalog.HasUnacknowledgedLosses,
	} {
		for r := range all.With(trait) {
			shown[r.ID] = r
		}
	}
	for _, report := range found {
		for _, loss := range report.Losses {
			if r := all.Get(loss.Recording); r != nil {
				shown[r.ID] = r
			}
		}
	}
	return slices.SortedFunc(maps.Values(shown), func(a, b *catalog.Recording) int { return cmp.Compare(a.ID, b.ID) })
}
