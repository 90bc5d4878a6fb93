package catalog

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/internal/producers"
)

// Only a disaster undoes a roll: a restore that ends in an earlier day, or a forced cluster that lacks part of one.
// A standby must be ready for one while it copies such a day.

// AsNewestDay returns a copy of a day as it would be if it were its chain's newest, with all that belongs to the channel.
func (c *Catalog) AsNewestDay(day *Recording) *Recording {
	own, newest := *day, *c.NewestDay(day)
	own.Next, own.Claims = 0, newest.Claims
	own.takeChannelFrom(&newest)
	return &own
}

// Unrolled is AsNewestDay with the producer state as of where the day is to end. That is returned with the names that
// the day had let go because they did not write in it. It reads every later day.
func (c *Catalog) Unrolled(day *Recording, state []byte) (*Recording, []byte, error) {
	if !day.Rolled() {
		return c.AsNewestDay(day), state, nil
	}
	table, err := producers.Decode(state)
	if err != nil {
		return nil, nil, err
	}
	for later := range c.Days(c.Recordings.Get(day.Next)) {
		atStart, err := producers.Decode(later.Producers)
		if err != nil {
			return nil, nil, err
		}
		table.AddIdle(&atStart, day.Start)
	}
	return c.AsNewestDay(day), table.Append(nil), nil
}

// breakChainAfter is for a day whose end is lost. It and the days before it become a chain of their own, and the
// channel goes on as if they had been purged. So no reader is led across the hole, and no message is deleted.
func (c *Catalog) breakChainAfter(r *Recording, lost Cut) {
	next, _ := c.edit(r.Next)
	next.Previous = 0
	next.CutsBefore = append(slices.Clip(r.Cuts), lost)
	r.Next = 0

	// The channel keeps its chain's id, which may be that of one of these days. They get one that is no recording's.
	c.LastRecording++
	c.renameChain(r.ID, c.LastRecording)
}

// renameChain gives a day, and those before it, another chain's id.
func (c *Catalog) renameChain(last, chain RecordingID) {
	for id := last; c.current(id) != nil; {
		day, _ := c.edit(id)
		day.Chain, id = chain, day.Previous
	}
}
