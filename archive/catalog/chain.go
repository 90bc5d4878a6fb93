package catalog

import (
	"cmp"
	"iter"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/internal/producers"
)

// A roll ends a recording and starts its successor at the same position. The recordings that rolls have joined
// are the days of a chain, and one that has never rolled is a chain of one day. Days have rising ids, share a
// channel, a stream and a tag, and leave no gap: only the oldest can lose its front or be purged.
//
// Each lookup here takes any day of the chain, and takes logarithmic time. None returns nil unless it says so.

// ChainID names the recording's chain for good, even once its first day is purged.
func (r *Recording) ChainID() RecordingID { return cmp.Or(r.Chain, r.ID) }

// Rolled reports whether the recording has ended in a roll, so that another day follows it.
func (r *Recording) Rolled() bool { return r.Next != 0 }

func chainTerm(chain RecordingID) term { return term{kind: byChain, number: uint64(chain)} }

// NewestDay returns the chain's last day, which has all that belongs to the channel: limits, holds, leases,
// producers' names and the schedule.
func (c *Catalog) NewestDay(r *Recording) *Recording {
	if !r.Rolled() {
		return r
	}
	return cmp.Or(first(c.Recordings.find(chainTerm(r.Chain), newestFirst)), r)
}

// OldestDay returns the first day that the chain still has. Its start is the chain's.
func (c *Catalog) OldestDay(r *Recording) *Recording {
	if r.Previous == 0 {
		return r
	}
	return cmp.Or(first(c.Recordings.find(chainTerm(r.Chain), oldestFirst)), r)
}

// NewestOfChain returns the last day of the chain with that ChainID, or nil if all of it was purged.
func (c *Catalog) NewestOfChain(chain RecordingID) *Recording {
	if newest := first(c.Recordings.find(chainTerm(chain), newestFirst)); newest != nil {
		return newest
	}
	if r := c.Recordings.Get(chain); r != nil && r.Chain == 0 {
		return r
	}
	return nil
}

// CarriedOn returns the day in which a recording goes on: the newest of its chain. The recording itself may
// have been purged, if it was the chain's first day or if the caller knows its tag. A zero tag is not known.
func (c *Catalog) CarriedOn(id RecordingID, tag batch.Tag) (*Recording, error) {
	// The chain comes first, since it keeps its id even if a loss has parted the first day from it.
	if newest := c.NewestOfChain(id); newest != nil {
		return newest, nil
	}
	r, missing := c.Recording(id)
	if missing == nil {
		return c.NewestDay(r), nil
	}
	for newest := range c.Recordings.find(term{kind: byChainTag, number: uint64(tag)}, newestFirst) {
		if newest.Chain < id && id < newest.ID {
			return newest, nil
		}
	}
	return nil, missing
}

// Days yields the days of the chain from r on, r first.
func (c *Catalog) Days(r *Recording) iter.Seq[*Recording] {
	return func(yield func(*Recording) bool) {
		for day := r; day != nil && yield(day); {
			day = c.Recordings.Get(day.Next)
		}
	}
}

// DayAt returns the day that holds the message at a position, or that will. Below the chain's start it is the oldest.
func (c *Catalog) DayAt(r *Recording, position batch.Position) *Recording {
	return c.LastDayWhere(r, func(day *Recording) bool { return day.Start <= position })
}

// DayBefore returns the day that holds the message before a position, and so can judge a cursor there.
// At or below the chain's start it is the oldest.
func (c *Catalog) DayBefore(r *Recording, position batch.Position) *Recording {
	return c.LastDayWhere(r, func(day *Recording) bool { return day.Start < position })
}

// DayAtTime returns the day that holds the first message stamped at or after t, or else the newest.
func (c *Catalog) DayAtTime(r *Recording, t batch.Time) *Recording {
	return c.LastDayWhere(r, func(day *Recording) bool { return day.Gone.Newest < t })
}

// DayOfNumber returns the day from which to search for a named producer's message. It costs nothing for the days
// before that one.
func (c *Catalog) DayOfNumber(r *Recording, name string, number batch.Sequence) *Recording {
	day := c.NewestDay(r)
	id := day.Claims[name].Producer // which is the entry that first claimed the name
	claimedIn := c.LastDayWhere(day, func(day *Recording) bool { return day.CreatedBy <= Index(id) })
	if number == 0 {
		return claimedIn
	}
	for ; day != nil && day.ID > claimedIn.ID; day = c.Recordings.Get(day.Previous) {
		table, _ := producers.Decode(day.Producers) // a malformed one knows nobody
		if next, known := table.Next(id); known && next <= number {
			return day
		}
	}
	return claimedIn
}

// WentOnIn returns the recording in which a stopped chain's channel has gone on without it, or nil.
func (c *Catalog) WentOnIn(last *Recording) *Recording {
	if !last.Has(IsStoppedLastDay) {
		return nil
	}
	current := c.Current(last.Channel, last.Stream)
	if current == nil || current.ID == last.ID || current.Stopped && current.StoppedAt < last.StoppedAt {
		return nil
	}
	return current
}

// DaysLeftBehind returns the last day of the chain that the channel had before r's, if that one had rolled, or nil.
func (c *Catalog) DaysLeftBehind(r *Recording) *Recording {
	before := order{from: uint64(c.OldestDay(r).ID - 1), falling: true}
	last := first(c.Recordings.find(r.ownStream(), before))
	if last == nil || last.Chain == 0 || last.ChainID() == r.ChainID() {
		return nil
	}
	return c.NewestDay(last)
}

// LastDayWhere returns the last day that passes a test, or else the oldest. The days that pass must come before
// those that do not. It halves the range of ids, among which the chain's lie scattered.
func (c *Catalog) LastDayWhere(r *Recording, passes func(*Recording) bool) *Recording {
	newest := c.NewestOfChain(r.ChainID()) // r may be from another version of the catalog
	if newest == nil {
		return r
	}
	if newest.Previous == 0 || passes(newest) {
		return newest
	}
	found := c.OldestDay(newest)
	for failsFrom := newest.ID; found.Next < failsFrom; {
		middle := found.Next + (failsFrom-found.Next)/2
		day := first(c.Recordings.find(chainTerm(newest.Chain), order{from: uint64(middle)}))
		if passes(day) {
			found = day
		} else {
			failsFrom = middle
		}
	}
	return found
}

// CheckChainCursor is Recording.CheckCursor for a cursor anywhere in the chain.
func (c *Catalog) CheckChainCursor(r *Recording, cursor Cursor) error {
	return c.dayOfCursor(r, cursor).CheckCursor(cursor)
}

// dayOfCursor returns the day that can judge a cursor, which is as a rule that of its position. But if a day lost its
// end and then rolled, the cursor's position may now lie in a later one, which does not know from where to go on.
func (c *Catalog) dayOfCursor(r *Recording, cursor Cursor) *Recording {
	day := c.DayBefore(r, cursor.Position)
	if cursor.Span == 0 || day.spanBefore(cursor.Position).mayBeNamed(cursor.Span) {
		return day
	}
	if own := c.dayOfSpan(r, cursor.Span); own.ID < day.ID {
		return own
	}
	return day
}

// dayOfSpan returns the day in which a span was written, even if it has been cut since, or else the nearest.
func (c *Catalog) dayOfSpan(r *Recording, span batch.SpanID) *Recording {
	endedBefore := func(day *Recording) bool {
		_, cutSince := day.CutSince(span)
		return day.Rolled() && day.LastSpan().ID < span && !cutSince
	}
	day := c.LastDayWhere(r, endedBefore)
	if endedBefore(day) {
		return c.Recordings.Get(day.Next)
	}
	return day
}

// CheckChainAcknowledged is Recording.CheckAcknowledged for a cursor anywhere in the chain. A producer may stay
// idle until the day of its last message is purged, and then only that day's cuts can speak against it.
func (c *Catalog) CheckChainAcknowledged(r *Recording, cursor Cursor) error {
	day := c.dayOfCursor(r, cursor)
	inPurgedDay := day.Chain != 0 && day.ID != day.Chain && cursor.Position <= day.Start
	if !inPurgedDay || cursor.Span == 0 {
		return day.CheckAcknowledged(cursor)
	}
	history := Recording{Cuts: slices.Concat(day.CutsBefore, day.Cuts)}
	if cut, found := history.cutBehind(cursor); found {
		return cut.Err(day.ID)
	}
	return nil
}
