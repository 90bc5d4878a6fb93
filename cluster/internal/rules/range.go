package rules

import (
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// MaxChain bounds the ranges of one replay, which all go into its first frame.
const MaxChain = 4096

const adviceOnPurged = "ask for a later time, or for what is left with --allow-purged"

// RecordingOf returns the recording that a query names.
func RecordingOf(c *catalog.Catalog, query api.ReplayQuery) (*catalog.Recording, error) {
	if query.Last != nil && (query.From != nil || query.ByTime()) {
		return nil, fault.New(fault.Invalid, "last counts back from the end, so leave out from, since and until")
	}
	if query.Channel != "" {
		return c.Named(query.Channel, query.Stream)
	}
	if query.Unambiguous {
		if err := c.CheckUnambiguous(query.Recording); err != nil {
			return nil, err
		}
	}
	r, err := c.Recording(query.Recording)
	if query.AllDays {
		r, err = c.CarriedOn(query.Recording, 0)
	}
	if err == nil {
		return r, catalog.CheckStream(r.ID, r.Stream, query.Stream)
	}
	// A cursor with a span was read from the recording, so the cluster has gone back to before it.
	readBefore := query.From != nil && query.From.Span != 0
	if readBefore && (query.Recording > c.LastRecording || c.IsUndone(query.Recording)) {
		return nil, catalog.ErrUndone(query.Recording)
	}
	return nil, err
}

// Chains returns a day of each chain that a query may reach. A channel with a time range means all of its
// chains, and is refused if the range takes in a recording that was purged.
func Chains(c *catalog.Catalog, query api.ReplayQuery, named *catalog.Recording) ([]*catalog.Recording, error) {
	wholeChannel := query.Channel != "" && query.ByTime() && query.From == nil
	if !wholeChannel {
		return []*catalog.Recording{named}, nil
	}
	inScope := func(channel string, stream catalog.StreamID) bool {
		return channel == query.Channel && (query.Stream == nil || *query.Stream == stream)
	}
	for _, purged := range c.Buried(query.Channel) {
		reached := inScope(purged.Channel, purged.Stream) && reaches(query, purged.Oldest, purged.Newest)
		if reached && !query.AllowPurged {
			return nil, fault.New(fault.Purged,
				"the time range reaches into purged recordings of channel %q, stream %d, which ended at %s; %s",
				purged.Channel, purged.Stream, FormatTime(purged.Newest), adviceOnPurged)
		}
	}
	var chains []*catalog.Recording
	for r := range c.Recordings.NewestDaysOf(query.Channel) {
		if inScope(r.Channel, r.Stream) {
			chains = append(chains, r)
		}
	}
	return chains, nil
}

// Range returns the positions that a query asks for in days that are committed up to end. The
// query's times and length have yet to narrow it.
func Range(days Days, query api.ReplayQuery, end batch.Position) (api.ReplayRange, error) {
	start := days.First.Start
	from := catalog.Cursor{Position: start}
	if query.From != nil {
		from = *query.From
	}
	if query.Last != nil && end > start {
		from.Position = end - min(batch.Position(*query.Last), end-start)
	}
	if err := days.checkFrom(from, end); err != nil {
		return api.ReplayRange{}, err
	}
	want := api.ReplayRange{Tag: days.Last.Tag, Until: end, OneDay: days.Closed, Mode: query.Mode}
	if query.Follow {
		want.Until = catalog.Unbounded
		want.ByName = query.ThroughStops && query.Channel != ""
	}
	return days.Begin(want, from.Position), nil
}

// OutOfRange refuses a position that is not between a recording's start and end.
func OutOfRange(r *catalog.Recording, position, end batch.Position) error {
	nearest := min(max(position, r.Start), end)
	return fault.New(fault.OutOfRange, "position %d is out of range for recording %d; use one from %d to %d",
		position, r.ID, r.Start, end).At(nearest)
}

// CheckFront refuses a time range that may take in messages below a recording's start, of which the
// newest was stamped at newestGone.
func CheckFront(r *catalog.Recording, query api.ReplayQuery, newestGone batch.Time) error {
	oldestGone := r.OldestPossible()
	if r.DaysBefore > 0 {
		oldestGone = 0 // the days before it are gone too, and may have been of any age
	}
	if !reaches(query, oldestGone, newestGone) {
		return nil
	}
	return fault.New(fault.Purged,
		"the time range reaches below position %d of recording %d, where messages up to %s were purged or detached; %s",
		r.Start, r.ID, FormatTime(newestGone), adviceOnPurged).At(r.Start)
}

// reaches reports whether a query's times take in any moment from oldest to newest.
func reaches(query api.ReplayQuery, oldest, newest batch.Time) bool {
	beginsInTime := query.Since == nil || *query.Since <= newest
	endsLateEnough := query.Before == nil || *query.Before > oldest
	return beginsInTime && endsLateEnough
}

// Plan ends a query's ranges after its length, and refuses more of them than its reader can take.
func Plan(query api.ReplayQuery, ranges []api.ReplayRange) (api.ReplayPlan, error) {
	if query.Length != nil {
		ranges = firstMessages(ranges, *query.Length)
	}
	switch {
	case len(ranges) > 1 && !query.Chain:
		return api.ReplayPlan{}, fault.New(fault.Conflict,
			"the time range covers several recordings of channel %q, and this reader takes only one; "+
				"name them by id, one at a time", query.Channel)
	case len(ranges) > MaxChain:
		return api.ReplayPlan{}, fault.New(fault.TooLarge,
			"the time range covers over %d recordings, which is the limit; ask for it in parts", MaxChain)
	}
	return api.ReplayPlan{ReplayRange: ranges[0], Then: ranges[1:]}, nil
}

func firstMessages(ranges []api.ReplayRange, count uint64) []api.ReplayRange {
	ranges = slices.Clone(ranges)
	for i := range ranges {
		want := &ranges[i]
		has := uint64(want.Until - want.From.Position)
		switch {
		case want.Pending.Since != nil && count > 0:
			// The first message has yet to come, so only the reader can count from it.
			want.Pending.Length = &count
			return ranges
		case count <= has:
			want.Until = want.From.Position + batch.Position(count)
			return ranges[:i+1]
		}
		count -= has
	}
	return ranges
}

// CheckTimeGoesOn refuses to join two recordings if a message would then be older than the one before
// it. Searches by time and age limits rest on their order. backBegins is 0 if that one is empty.
func CheckTimeGoesOn(front, back catalog.RecordingID, frontEnds, backBegins batch.Time) error {
	if backBegins == 0 || backBegins >= frontEnds {
		return nil
	}
	return fault.New(fault.Conflict,
		"recording %d ends at %s and recording %d begins earlier, at %s, so time would go back; "+
			"leave them apart, or replay the one into a new recording",
		front, FormatTime(frontEnds), back, FormatTime(backBegins))
}

// FormatTime writes a time for a message, with every digit, so that it can be given back to a command.
func FormatTime(t batch.Time) string { return t.Std().UTC().Format(time.RFC3339Nano) }
