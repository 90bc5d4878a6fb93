package cluster

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// subject is a recording that a replay may read, as one member sees it at one moment.
type subject struct {
	recording *catalog.Recording
	asOf      catalog.Index
	end       batch.Position // of what is committed
	log       *store.Log
	locate    locator
	newest    func() *catalog.Catalog // which the log is never ahead of
}

// planReplay works out what a query asks for. A channel with a time range means all of its recordings.
func planReplay(c *catalog.Catalog, query api.ReplayQuery, open func(*catalog.Recording) (subject, error)) (api.ReplayPlan, error) {
	named, err := recordingOf(c, query)
	if err != nil {
		return api.ReplayPlan{}, err
	}
	chain := []*catalog.Recording{named}
	if query.Channel != "" && query.ByTime() && query.From == nil {
		if err := checkNonePurged(c, query); err != nil {
			return api.ReplayPlan{}, err
		}
		chain = slices.DeleteFunc(slices.Clone(c.Recordings), func(r *catalog.Recording) bool { return !inScope(query, r.Channel, r.Stream) })
	}
	var stretches []stretch
	var ofNamed stretch
	for _, r := range chain {
		s, err := open(r)
		if err != nil {
			return api.ReplayPlan{}, err
		}
		want, err := s.partOf(query, r == named)
		if err != nil {
			return api.ReplayPlan{}, err
		}
		if r == named {
			ofNamed = stretch{subject: s, want: want}
		}
		if want.Until == want.From.Position && !want.Follow {
			continue
		}
		if r.Stream != named.Stream {
			return api.ReplayPlan{}, fault.New(fault.Invalid,
				"the time range reaches messages on stream %d of channel %q, whose name means stream %d; name one with --stream",
				r.Stream, r.Channel, named.Stream)
		}
		stretches = append(stretches, stretch{subject: s, want: want})
	}
	if len(stretches) == 0 {
		stretches = []stretch{ofNamed}
	}
	ranges, err := inTimeOrder(stretches)
	if err != nil {
		return api.ReplayPlan{}, err
	}
	if query.Length != nil {
		ranges = firstMessages(ranges, *query.Length)
	}
	return api.ReplayPlan{ReplayRange: ranges[0], Then: ranges[1:]}, checkChain(query, len(ranges))
}

func inScope(query api.ReplayQuery, channel string, stream catalog.StreamID) bool {
	return channel == query.Channel && (query.Stream == nil || *query.Stream == stream)
}

func recordingOf(c *catalog.Catalog, query api.ReplayQuery) (*catalog.Recording, error) {
	if query.Channel != "" {
		return c.Named(query.Channel, query.Stream)
	}
	if query.Unambiguous {
		if err := c.CheckUnambiguous(query.Recording); err != nil {
			return nil, err
		}
	}
	r, err := c.Recording(query.Recording)
	switch {
	case err == nil:
		return r, catalog.CheckStream(r.ID, r.Stream, query.Stream)
	case query.From != nil && query.From.Span != 0 && query.Recording > c.LastRecording:
		return nil, catalog.ErrUndone(query.Recording)
	}
	return nil, err
}

// partOf returns this recording's share of a query. Only the one that the query names is followed.
func (s subject) partOf(query api.ReplayQuery, named bool) (want api.ReplayRange, err error) {
	if !named {
		query.Mode = api.Mode{}
	}
	if named || s.mayOverlap(query) {
		if want, err = s.rangeOf(query); err != nil {
			return want, err
		}
	}
	// This comes second, so that it also sees what retention has deleted during the search.
	return want, s.checkFrontIsThere(query)
}

// mayOverlap spares a channel's other days a search.
func (s subject) mayOverlap(query api.ReplayQuery) bool {
	outOfOrder := len(s.recording.Moves) > 0 // perhaps
	if !s.recording.Stopped || outOfOrder || s.log.End() < s.end {
		return true
	}
	if newest, _ := s.log.TimeBefore(s.end); query.Since != nil && newest < *query.Since {
		return false
	}
	oldest, _, err := s.log.Times()
	return err != nil || query.Before == nil || oldest < *query.Before
}

func (s subject) rangeOf(query api.ReplayQuery) (api.ReplayRange, error) {
	r, from := s.recording, catalog.Cursor{Position: s.recording.Start}
	if query.From != nil {
		from = *query.From
	}
	if err := r.CheckCursor(from); err != nil {
		return api.ReplayRange{}, err
	}
	switch {
	case from.Position < r.Start:
		return api.ReplayRange{}, fault.New(fault.Purged, "position %d is out of range: recording %d now starts at %d; go on from there",
			from.Position, r.ID, r.Start).At(r.Start)
	case from.Position > s.end:
		return api.ReplayRange{}, outOfRange(r, from.Position, s.end)
	}
	want := api.ReplayRange{Recording: r.ID, Tag: r.Tag, From: r.CursorAt(from.Position), Until: s.end, AsOf: s.asOf, Mode: query.Mode}
	if query.Follow {
		want.Until = catalog.Unbounded
	}
	if err := narrowByTime(&want, r, query, s.end, s.locate); err != nil {
		return api.ReplayRange{}, err
	}
	return want, nil
}

// reaches reports whether a query's times take in any moment from oldest to newest.
func reaches(query api.ReplayQuery, oldest, newest batch.Time) bool {
	return (query.Since == nil || *query.Since <= newest) && (query.Before == nil || *query.Before > oldest)
}

const adviceOnPurged = "ask for a later time, or for what is left with --allow-purged"

func checkNonePurged(c *catalog.Catalog, query api.ReplayQuery) error {
	for _, stone := range c.Buried() {
		if inScope(query, stone.Channel, stone.Stream) && !query.AllowPurged && reaches(query, stone.Oldest, stone.Newest) {
			return fault.New(fault.Purged, "the time range reaches into purged recordings of channel %q, stream %d, which ended at %s; %s",
				stone.Channel, stone.Stream, formatTime(stone.Newest), adviceOnPurged)
		}
	}
	return nil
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
	if !reaches(query, r.OldestPossible(), newestGone) {
		return nil
	}
	return fault.New(fault.Purged, "the time range reaches below position %d of recording %d, where messages up to %s were purged or detached; %s",
		r.Start, r.ID, formatTime(newestGone), adviceOnPurged).At(r.Start)
}

func formatTime(t batch.Time) string { return t.Std().UTC().Format(time.RFC3339Nano) }
