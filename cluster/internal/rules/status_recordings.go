package rules

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// A status leaves out the days that have rolled, and lists only the newestStopped of the other stopped recordings
// if there are more than fewStopped. So it costs no more after years than on the first day.
const (
	fewStopped    = 1000
	newestStopped = 100
)

// ShownInStatus returns the recordings that a status lists, in order of id. Among them are all that are
// active, and all that a problem may be about.
func ShownInStatus(c *catalog.Catalog, found Reports) []*catalog.Recording {
	all := &c.Recordings
	mostStopped := fewStopped
	if all.Count(catalog.IsStoppedLastDay) > fewStopped {
		mostStopped = newestStopped
	}
	shown := map[catalog.RecordingID]*catalog.Recording{}
	for r := range all.BackwardWith(catalog.IsStoppedLastDay) {
		if len(shown) == mostStopped {
			break
		}
		shown[r.ID] = r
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
