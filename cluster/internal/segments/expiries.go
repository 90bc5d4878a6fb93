package segments

import (
	"iter"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// expiries knows when each stopped recording with limits is next worth a look. Unlike an active one, it
// gets over its limits only with time or through a change to the catalog. It is for one goroutine.
type expiries struct {
	resting func(catalog.RecordingID) (ledger.Rest, bool)

	seen *catalog.Catalog
	next map[catalog.RecordingID]batch.Time
}

// due yields the stopped recordings of which retention may have something to delete. It opens none.
func (x *expiries) due(c *catalog.Catalog, now batch.Time) iter.Seq[catalog.RecordingID] {
	x.follow(c)
	return func(yield func(catalog.RecordingID) bool) {
		for id, at := range x.next {
			if at <= now && x.isDue(c, c.Recordings.Get(id), now) && !yield(id) {
				return
			}
		}
	}
}

// forget lets go of the last catalog, while no recording has limits.
func (x *expiries) forget() { x.seen, x.next = nil, nil }

// follow makes every recording that has changed due for a look.
func (x *expiries) follow(c *catalog.Catalog) {
	if x.seen == nil {
		x.next = map[catalog.RecordingID]batch.Time{}
		for r := range c.Recordings.With(catalog.HasRetention) {
			x.reset(r.ID, r)
		}
	} else {
		for id := range c.ChangedSince(x.seen) {
			x.reset(id, c.Recordings.Get(id))
		}
	}
	x.seen = c
}

// reset is given nil for a recording that was purged.
func (x *expiries) reset(id catalog.RecordingID, r *catalog.Recording) {
	delete(x.next, id)
	if r != nil && r.Stopped && r.Has(catalog.HasRetention) && r.Start < r.Stop && r.Previous == 0 {
		x.next[id] = 0
	}
}

// isDue also notes the time of the next look.
func (x *expiries) isDue(c *catalog.Catalog, r *catalog.Recording, now batch.Time) bool {
	rest, resting := x.resting(r.ID)
	if !resting {
		return true // it is open, so a look costs little
	}
	front := rules.Front{Bytes: r.ColdBytes + rest.Bytes, Newest: rest.FirstNewest, Only: rest.FirstEnd == rest.End}
	x.next[r.ID] = rules.ExpiresAt(front, r.Retention)
	needed := c.NeededFrom(r) < rest.FirstEnd
	return x.next[r.ID] <= now && !needed && !rules.RetentionPaused(c, r)
}
