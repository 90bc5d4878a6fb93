package cluster

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive"
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// maxChain bounds the recordings of one replay, whose ranges all go into its first frame.
const maxChain = 4096

// subject is a recording that a replay may read, as one member sees it at one moment.
type subject struct {
	recording *catalog.Recording
	asOf      catalog.Index
	end       batch.Position // of what is committed
	log       *archive.Log
	locate    locator
	newest    func() *catalog.Catalog // which the log is never ahead of
}

// planReplay works out what a query asks for. A channel with a time range means all of its recordings.
func planReplay(c *catalog.Catalog, query wire.ReplayQuery, open func(*catalog.Recording) (subject, error)) (wire.ReplayPlan, error) {
	last, err := recordingOf(c, query)
	if err != nil {
		return wire.ReplayPlan{}, err
	}
	chain := []*catalog.Recording{last}
	if query.Channel != "" && query.ByTime() && query.From == nil {
		if err := checkNonePurged(c, last, query); err != nil {
			return wire.ReplayPlan{}, err
		}
		chain = slices.DeleteFunc(slices.Clone(c.Recordings), func(r *catalog.Recording) bool {
			return r.Channel != last.Channel || r.Stream != last.Stream
		})
	}
	var ranges []wire.ReplayRange
	for _, r := range chain {
		s, err := open(r)
		if err != nil {
			return wire.ReplayPlan{}, err
		}
		want, err := s.partOf(query, r == last)
		if err != nil {
			return wire.ReplayPlan{}, err
		}
		count := uint64(want.Until - want.From.Position)
		if count > 0 || r == last && (query.Follow || ranges == nil) {
			ranges = append(ranges, want)
		}
		if query.Length != nil {
			query.Length = new(*query.Length - min(count, *query.Length))
		}
	}
	return wire.ReplayPlan{ReplayRange: ranges[0], Then: ranges[1:]}, checkChain(query, len(ranges))
}

func checkChain(query wire.ReplayQuery, recordings int) error {
	switch {
	case recordings > 1 && !query.Chain:
		return fault.New(fault.Conflict, "the time range covers %d recordings of channel %q, and this reader takes only one; "+
			"name them by id, one at a time", recordings, query.Channel)
	case recordings > maxChain:
		return fault.New(fault.TooLarge, "the time range covers %d recordings, and the limit is %d; ask for it in parts", recordings, maxChain)
	}
	return nil
}

func recordingOf(c *catalog.Catalog, query wire.ReplayQuery) (*catalog.Recording, error) {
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

// partOf returns this recording's share of a query. Only a channel's last recording is followed.
func (s subject) partOf(query wire.ReplayQuery, last bool) (want wire.ReplayRange, err error) {
	if !last {
		query.Mode = wire.Mode{}
	}
	if last || s.mayOverlap(query) {
		if want, err = s.rangeOf(query); err != nil {
			return want, err
		}
	}
	// This comes second, so that it also sees what retention has deleted during the search.
	return want, s.checkFrontIsThere(query)
}

// mayOverlap spares a channel's other days a search.
func (s subject) mayOverlap(query wire.ReplayQuery) bool {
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

func (s subject) rangeOf(query wire.ReplayQuery) (wire.ReplayRange, error) {
	r, from := s.recording, catalog.Cursor{Position: s.recording.Start}
	if query.From != nil {
		from = *query.From
	}
	if err := r.CheckCursor(from); err != nil {
		return wire.ReplayRange{}, err
	}
	switch {
	case from.Position < r.Start:
		return wire.ReplayRange{}, fault.New(fault.Purged, "position %d is out of range: recording %d now starts at %d; go on from there",
			from.Position, r.ID, r.Start).At(r.Start)
	case from.Position > s.end:
		return wire.ReplayRange{}, outOfRange(r, from.Position, s.end)
	}
	want := wire.ReplayRange{Recording: r.ID, Tag: r.Tag, From: r.CursorAt(from.Position), Until: s.end, AsOf: s.asOf, Mode: query.Mode}
	if query.Follow {
		want.Until = catalog.Unbounded
	}
	if err := narrowByTime(&want, r, query, s.end, s.locate); err != nil {
		return wire.ReplayRange{}, err
	}
	switch {
	case query.Length == nil:
	case want.Pending.Since != nil && *query.Length > 0:
		want.Pending.Length = query.Length
	case *query.Length < uint64(want.Until-want.From.Position):
		want.Until = want.From.Position + batch.Position(*query.Length)
	}
	return want, nil
}

// reaches reports whether a query's times take in any moment from oldest to newest.
func reaches(query wire.ReplayQuery, oldest, newest batch.Time) bool {
	return (query.Since == nil || *query.Since <= newest) && (query.Before == nil || *query.Before > oldest)
}

const adviceOnPurged = "ask for a later time, or for what is left with --allow-purged"

func checkNonePurged(c *catalog.Catalog, of *catalog.Recording, query wire.ReplayQuery) error {
	for _, stone := range c.Tombstones {
		ofChannel := stone.Channel == of.Channel && stone.Stream == of.Stream
		if ofChannel && !query.AllowPurged && reaches(query, stone.Oldest, stone.Newest) {
			return fault.New(fault.Purged, "the time range reaches into purged recordings of channel %q, which ended at %s; %s",
				of.Channel, formatTime(stone.Newest), adviceOnPurged)
		}
	}
	return nil
}

// checkFrontIsThere refuses a time range that may take in messages below the recording's start.
func (s subject) checkFrontIsThere(query wire.ReplayQuery) error {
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
