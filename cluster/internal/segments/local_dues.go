package segments

import (
	"iter"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// localDues knows when the local limits of each chain are next worth a look: after a change to one of its days, such
// as an upload, or when its oldest file comes of age. It is for one goroutine.
type localDues struct {
	defaults rules.LocalLimits

	seen    *catalog.Catalog
	now     map[catalog.RecordingID]bool
	later   map[catalog.RecordingID]batch.Time
	soonest batch.Time // none in later is due before this
}

// due yields the recordings whose limits are due. Each stays so until it is postponed.
func (d *localDues) due(c *catalog.Catalog, now batch.Time) iter.Seq[*catalog.Recording] {
	d.follow(c)
	d.ripen(now)
	return func(yield func(*catalog.Recording) bool) {
		for id := range d.now {
			if r := c.Recordings.Get(id); r == nil {
				delete(d.now, id)
			} else if !yield(r) {
				return
			}
		}
	}
}

// postpone sets the time of a recording's next look. Zero leaves it due.
func (d *localDues) postpone(id catalog.RecordingID, until batch.Time) {
	if until == 0 {
		return
	}
	delete(d.now, id)
	delete(d.later, id)
	if until != rules.Never {
		d.later[id] = until
		d.soonest = min(d.soonest, until)
	}
}

// pending reports whether anything will be due without a change to the catalog.
func (d *localDues) pending() bool { return len(d.now)+len(d.later) > 0 }

func (d *localDues) follow(c *catalog.Catalog) {
	if d.seen == nil {
		d.now, d.later = map[catalog.RecordingID]bool{}, map[catalog.RecordingID]batch.Time{}
		concerned := catalog.HasRetention
		if d.defaults != (rules.LocalLimits{}) {
			concerned = catalog.HasSpareFiles
		}
		for r := range c.Recordings.With(concerned) {
			d.touch(c, r)
		}
	} else {
		for id := range c.ChangedSince(d.seen) {
			delete(d.later, id)
			if r := c.Recordings.Get(id); r != nil {
				d.touch(c, r)
			}
		}
	}
	d.seen = c
}

// touch makes the limits due that cover a day: its chain's, and any of its own.
func (d *localDues) touch(c *catalog.Catalog, day *catalog.Recording) {
	var none rules.LocalLimits
	if newest := c.NewestDay(day); rules.LocalLimitsOf(newest.Retention, d.defaults) != none {
		d.now[newest.ID] = true
	}
	if rules.LocalLimitsOf(day.Retention, none) != none {
		d.now[day.ID] = true
	}
}

// ripen makes due those whose time has come. It goes through them all, and so at most once a second.
func (d *localDues) ripen(now batch.Time) {
	if now < d.soonest {
		return
	}
	d.soonest = rules.Never
	for id, at := range d.later {
		if at <= now {
			d.now[id] = true
			delete(d.later, id)
		} else {
			d.soonest = min(d.soonest, max(at, now+batch.Time(time.Second)))
		}
	}
}
