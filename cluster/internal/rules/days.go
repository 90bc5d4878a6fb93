package rules

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

const adviceOnDays = "name its channel to read all of its days"

// Days is the days of one chain that a query may read, from First to Last. Their positions follow each other.
type Days struct {
	First, Last *catalog.Recording
	// Closed means that the query is about Last alone, whatever follows it.
	Closed  bool
	catalog *catalog.Catalog
}

// DaysOf returns the days that a query reaches through one of them. A name means all, and an id that day alone.
// To follow through stops is to follow through rolls too.
func DaysOf(c *catalog.Catalog, query api.ReplayQuery, day *catalog.Recording) Days {
	switch {
	case query.Channel != "" || query.AllDays:
		return Days{First: c.OldestDay(day), Last: c.NewestDay(day), catalog: c}
	case query.Follow && query.ThroughStops && !query.OneDay:
		return Days{First: day, Last: c.NewestDay(day), catalog: c}
	}
	return Days{First: day, Last: day, Closed: true, catalog: c}
}

// Several reports whether there is more than one day.
func (d Days) Several() bool { return d.First.ID != d.Last.ID }

// WithLast takes in a later look at the last day, which is the only one that may still be written.
func (d Days) WithLast(last *catalog.Recording) Days {
	if !d.Several() {
		d.First = last
	}
	d.Last = last
	return d
}

// At returns the day that holds the message at a position, or else the nearest.
func (d Days) At(position batch.Position) *catalog.Recording {
	return d.within(d.catalog.DayAt(d.First, position))
}

// AtTime returns the day that holds the first message stamped at or after t, or else the last.
func (d Days) AtTime(t batch.Time) *catalog.Recording {
	return d.within(d.catalog.DayAtTime(d.First, t))
}

func (d Days) within(day *catalog.Recording) *catalog.Recording {
	switch {
	case day.ID >= d.Last.ID:
		return d.Last
	case day.ID <= d.First.ID:
		return d.First
	}
	return day
}

// Begin sets a range to begin at a position, in the day that holds it.
func (d Days) Begin(want api.ReplayRange, position batch.Position) api.ReplayRange {
	day := d.At(position)
	want.Recording = day.ID
	want.From = day.CursorAt(position)
	return want
}

// checkFrom refuses a cursor that is not of these days' history, or lies outside them. They are committed up to end.
func (d Days) checkFrom(from catalog.Cursor, end batch.Position) error {
	first, last := d.First, d.Last
	switch {
	case from.Position < first.Start && first.Previous != 0:
		return fault.New(fault.OutOfRange, "position %d is before recording %d, a day that starts at %d; %s",
			from.Position, first.ID, first.Start, adviceOnDays).At(first.Start)
	case from.Position > end && d.Closed && last.Rolled():
		return fault.New(fault.OutOfRange, "position %d is after recording %d, a day that ends at %d; %s",
			from.Position, last.ID, end, adviceOnDays).At(end)
	}
	if err := d.checkCursor(from); err != nil {
		return err
	}
	switch {
	case from.Position < first.Start:
		return first.ErrStartsLater(from.Position)
	case from.Position > end && d.Several():
		return fault.New(fault.OutOfRange, "position %d is out of range for channel %q; use one from %d to %d",
			from.Position, last.Channel, first.Start, end).At(end)
	case from.Position > end:
		return OutOfRange(last, from.Position, end)
	}
	return nil
}

func (d Days) checkCursor(cursor catalog.Cursor) error {
	if d.Several() {
		return d.catalog.CheckChainCursor(d.First, cursor)
	}
	return d.Last.CheckCursor(cursor)
}

// DayToRead returns the day in which a range goes on, or nil if the catalog has nothing of its chain. The reader may
// have finished the day that the range names, and any number after it, and retention may have removed those.
func DayToRead(c *catalog.Catalog, want api.ReplayRange) (*catalog.Recording, error) {
	day := c.Recordings.Get(want.Recording)
	if day == nil && !want.OneDay && c.Deleted(want.Recording) {
		return oldestLeft(c, want)
	}
	if day == nil {
		return nil, nil
	}
	if err := day.CheckTag(want.Tag); err != nil || want.OneDay {
		return day, err
	}
	return firstUnread(c, day, want)
}

// oldestLeft is DayToRead for a range whose day was purged.
func oldestLeft(c *catalog.Catalog, want api.ReplayRange) (*catalog.Recording, error) {
	newest, _ := c.CarriedOn(want.Recording, want.Tag)
	if newest == nil {
		return nil, nil
	}
	if err := newest.CheckTag(want.Tag); err != nil {
		return nil, err
	}
	oldest := c.OldestDay(newest)
	if want.From.Position < oldest.Start {
		return nil, oldest.ErrStartsLater(want.From.Position)
	}
	if _, err := IntactUntil(want, want.Recording, oldest.CutsBefore); err != nil {
		return nil, err
	}
	return firstUnread(c, oldest, want)
}

// firstUnread passes over the days from one on that have no message left for a range, so that none of them is opened.
func firstUnread(c *catalog.Catalog, day *catalog.Recording, want api.ReplayRange) (*catalog.Recording, error) {
	isRead := func(day *catalog.Recording) bool { return day.Rolled() && day.Stop <= want.From.Position }
	if !isRead(day) {
		return day, nil
	}
	if err := c.CheckChainCursor(day, want.From); err != nil {
		return nil, err
	}
	for ; isRead(day); day = c.Recordings.Get(day.Next) {
		if _, err := IntactUntil(want, day.ID, day.Cuts); err != nil {
			return nil, err
		}
	}
	return day, nil
}

// CheckWorthWaiting refuses a reader of a name that waits at a stop while the name has come to mean another
// recording, whose messages it would miss.
func CheckWorthWaiting(c *catalog.Catalog, want api.ReplayRange, reached batch.Position) error {
	if !want.ByName {
		return nil
	}
	last := c.Recordings.Get(want.Recording)
	if last == nil || reached < last.Stop {
		return nil
	}
	other := c.WentOnIn(last)
	if other == nil {
		return nil
	}
	return fault.New(fault.Conflict, "recording %d was stopped at position %d, and channel %q has gone on in "+
		"recording %d, whose positions start again; replay the channel anew", last.ID, last.Stop, last.Channel,
		other.ChainID()).At(last.Stop)
}

// IntactUntil returns how much of a range still has the messages that it had when it was asked for, given a
// recording's cuts, and the error for a reader that gets there. A following reader takes whatever history comes next.
func IntactUntil(
	want api.ReplayRange, id catalog.RecordingID, cuts []catalog.Cut,
) (limit batch.Position, err error) {
	limit = want.Until
	if want.Follow {
		return limit, nil
	}
	for _, cut := range cuts {
		if cut.Index > want.AsOf && cut.Position < limit {
			limit = cut.Position
			err = cut.Err(id)
		}
	}
	return limit, err
}
