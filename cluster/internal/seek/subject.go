package seek

import (
	"cmp"
	"math"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// openDay is a recording that a replay may read, as one member sees it at one moment.
type openDay struct {
	recording *catalog.Recording
	asOf      catalog.Index
	end       batch.Position // of what is committed
	log       Timeline
	locate    func(batch.Time) (api.Located, error)
	newest    func() *catalog.Catalog // which the log is never ahead of
	release   func()                  // after which the log may be closed
}

// opener looks at a recording. The caller must release it.
type opener func(*catalog.Recording) (openDay, error)

// subject is the days of a chain that a replay may read. The last is open, and any other only during a search.
type subject struct {
	openDay
	days rules.Days
	open opener
}

func (open opener) days(days rules.Days) (subject, error) {
	last, err := open(days.Last)
	if err != nil {
		return subject{}, err
	}
	return subject{openDay: last, days: days.WithLast(last.recording), open: open}, nil
}

// visit returns one of the days, which the caller must release.
func (s subject) visit(day *catalog.Recording) (openDay, error) {
	if day.ID != s.recording.ID {
		return s.open(day)
	}
	last := s.openDay
	last.release = func() {}
	return last, nil
}

// find returns the first message that is stamped at or after t. The catalog knows which day that is in.
func (s subject) find(t batch.Time) (api.Located, error) {
	day, err := s.visit(s.days.AtTime(t))
	if err != nil {
		return api.Located{}, err
	}
	defer day.release()
	found, err := day.locate(t)
	// The catalog is read after the search, so that it also shows a roll which came during it.
	now := s.newest().Recordings.Get(day.recording.ID)
	if now == nil || now.Rolled() && found.Position >= now.Stop {
		found.Final = false // the next day may have earlier messages too
	}
	return found, err
}

func (s subject) timeAt(position batch.Position) (batch.Time, error) {
	day, err := s.visit(s.days.At(position))
	if err != nil {
		return 0, err
	}
	defer day.release()
	return day.log.TimeAt(position)
}

// partOf returns this chain's share of a query. Only the one that the query names is followed.
func (s subject) partOf(query api.ReplayQuery, named bool) (want api.ReplayRange, err error) {
	if !named {
		query.Mode = api.Mode{}
	}
	if named || s.mayOverlap(query) {
		want, err = s.rangeOf(query)
		if err != nil {
			return want, err
		}
	}
	// This comes second, so that it also sees what retention has deleted during the search.
	return want, s.checkFrontIsThere(query)
}

// mayOverlap is false for a stopped recording that lies wholly outside the query's times, and so need
// not be searched.
func (s subject) mayOverlap(query api.ReplayQuery) bool {
	perhapsOutOfOrder := len(s.recording.Moves) > 0
	if !s.recording.Stopped || s.days.Several() || perhapsOutOfOrder || s.log.End() < s.end {
		return true
	}
	newest, _ := s.log.TimeBefore(s.end) // the log keeps its last time in memory
	if query.Since != nil && newest < *query.Since {
		return false
	}
	oldest, _, err := s.log.Times()
	return err != nil || query.Before == nil || oldest < *query.Before
}

// rangeOf is rules.Range, narrowed to the query's times. A time that no message has reached yet is
// left pending, for a reader that follows to apply.
func (s subject) rangeOf(query api.ReplayQuery) (api.ReplayRange, error) {
	want, err := rules.Range(s.days, query, s.end)
	if err != nil {
		return api.ReplayRange{}, err
	}
	want.AsOf = s.asOf
	if query.Follow {
		want.Era = s.recording.Era()
	} else {
		want.Horizon = s.days.Begin(want, s.end).From
	}
	if query.Since != nil {
		found, err := s.find(*query.Since)
		if err != nil {
			return api.ReplayRange{}, err
		}
		want = s.days.Begin(want, max(want.From.Position, min(found.Position, s.end)))
		if query.Follow && found.Position >= s.end {
			want.Pending.Since = query.Since
		}
	}
	if query.Before != nil {
		found, err := s.find(*query.Before)
		if err != nil {
			return api.ReplayRange{}, err
		}
		if found.Final || !query.Follow {
			want.Until = max(want.From.Position, min(want.Until, found.Position))
		} else {
			want.Pending.Before = query.Before
		}
	}
	return want, nil
}

// checkFrontIsThere refuses a time range that may take in messages below the first day's start.
func (s subject) checkFrontIsThere(query api.ReplayQuery) error {
	if !query.ByTime() || query.From != nil || query.AllowPurged {
		return nil
	}
	r, err := s.firstDayNow()
	if err != nil || !r.HasLostItsFront() {
		return err
	}
	newestGone := r.Gone.Newest
	if r.Gone.Start != r.Start {
		// Nothing says how recent they were, except that they came before those that are left.
		oldestLeft, err := s.oldestTimeOf(s.days.At(r.Start)) // the first days may be empty
		if err != nil {
			return store.ErrSearch(err)
		}
		newestGone = cmp.Or(oldestLeft, r.StoppedAt, math.MaxInt64)
	}
	return rules.CheckFront(r, query, newestGone)
}

// firstDayNow returns the first day as the newest catalog has it, or the oldest that retention has left since.
func (s subject) firstDayNow() (*catalog.Recording, error) {
	c := s.newest()
	first, err := c.Recording(s.days.First.ID)
	if newest := c.NewestOfChain(s.days.First.ChainID()); err != nil && newest != nil && !s.days.Closed {
		return c.OldestDay(newest), nil
	}
	return first, err
}

func (s subject) oldestTimeOf(r *catalog.Recording) (batch.Time, error) {
	day, err := s.visit(r)
	if err != nil {
		return 0, err
	}
	defer day.release()
	oldest, _, err := day.log.Times()
	return oldest, err
}
