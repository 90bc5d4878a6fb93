package offline

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Surplus is messages of a recording that a backup has, and a member lacks.
type Surplus struct {
	Recording catalog.RecordingID
	Channel   string
	catalog.Range
}

// Beyond compares the backup with a member of its cluster, whose recordings end at ends. What the member knows to have
// been purged or cut does not count.
func (b *Backup) Beyond(member *catalog.Catalog, ends map[catalog.RecordingID]batch.Position) (all []Surplus) {
	for stored := range b.Catalog.Recordings.All() {
		lacking := catalog.Range{First: stored.Start, End: stored.Settled()}
		own := member.Recordings.Get(stored.ID)
		if own == nil && member.Deleted(stored.ID) {
			continue
		}
		if own != nil {
			lacking.First = max(lacking.First, ends[own.ID])
			if cut, found := own.CutSince(stored.CursorAt(lacking.End).Span); found {
				lacking.End = min(lacking.End, cut.Position)
			}
		}
		if lacking.First < lacking.End {
			all = append(all, Surplus{Recording: stored.ID, Channel: stored.Channel, Range: lacking})
		}
	}
	return all
}
