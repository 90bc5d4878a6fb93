package seek

import (
	"cmp"
	"math"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// subject is a recording that a replay may read, as one member sees it at one moment.
type subject struct {
	recording *catalog.Recording
	asOf      catalog.Index
	end       batch.Position // of what is committed
	log       *store.Log
	locate    func(batch.Time) (api.Located, error)
	newest    func() *catalog.Catalog // which the log is never ahead of
	release   func()                  // after which the log may be closed
}

// partOf returns this recording's share of a query. Only the one that the query names is followed.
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
	if !s.recording.Stopped || perhapsOutOfOrder || s.log.End() < s.end {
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
	want, err := rules.Range(s.recording, query, s.end)
	if err != nil {
		return api.ReplayRange{}, err
	}
	want.AsOf = s.asOf
	if query.Since != nil {
		found, err := s.locate(*query.Since)
		if err != nil {
			return api.ReplayRange{}, err
		}
		want.From = s.recording.CursorAt(max(want.From.Position, min(found.Position, s.end)))
		if query.Follow && found.Position >= s.end {
			want.Pending.Since = query.Since
		}
	}
	if query.Before != nil {
		found, err := s.locate(*query.Before)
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

// checkFrontIsThere refuses a time range that may take in messages below the recording's start.
func (s subject) checkFrontIsThere(query api.ReplayQuery) error {
	if !query.ByTime() || query.From != nil || query.AllowPurged {
		return nil
	}
	r, err := s.newest().Recording(s.recording.ID)
	if err != nil || !r.HasLostItsFront() {
		return err
	}
	newestGone := r.Gone.Newest
	if r.Gone.Start != r.Start {
		// Nothing says how recent they were, except that they came before those that are left.
		oldestLeft, _, err := s.log.Times()
		if err != nil {
			return fault.New(fault.Unavailable, "%v", err)
		}
		newestGone = cmp.Or(oldestLeft, r.StoppedAt, math.MaxInt64)
	}
	return rules.CheckFront(r, query, newestGone)
}
