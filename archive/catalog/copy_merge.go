package catalog

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// A standby's recording is its source's entry, with two differences. It is active until all of it has been copied,
// and has a Relay meanwhile. And its front is its own, since it purges later and has its own cold store.

// merged returns what an adoption makes of a recording, but for the Relay's span. It shares nothing that may change.
func (s CopyStep) merged(ours *Recording) *Recording {
	r := *s.Adopt.Entry
	r.Delayed = s.Delayed
	r.Cuts = slices.DeleteFunc(slices.Clone(r.Cuts), func(cut Cut) bool { return cut.Recopy })
	if r.Relay != nil {
		r.Relay = new(*r.Relay)
	}
	if r.Aeron != nil {
		r.Aeron = new(*r.Aeron)
	}
	if ours != nil {
		r.Previous = ours.Previous
		r.keepOwnCutsAndLosses(ours, s.At)
	}
	if ours != nil && !s.Adopt.Afresh {
		r.keepOwnFront(ours, s.At)
		return &r
	}
	if r.Has(HasDetached) {
		r.ColdBelow = r.Start // the source may attach them again, so their spans must stay exact
	}
	r.DeletedBelow, r.Expired = r.Start, nil
	return &r
}

// keepOwnCutsAndLosses takes only those of the source's cuts that are news. One below the copy's end is not, or the
// two would not share that end.
func (r *Recording) keepOwnCutsAndLosses(ours *Recording, end batch.Position) {
	old := func(cut Cut) bool { return cut.Position < end || ours.hasCut(cut) }
	r.Cuts = slices.Concat(ours.Cuts, slices.DeleteFunc(r.Cuts, old))
	r.Losses = slices.Clone(r.Losses)
	for _, loss := range ours.Losses {
		at := slices.IndexFunc(r.Losses, loss.isSame)
		if at < 0 {
			r.Losses = append(r.Losses, loss)
		} else if loss.Acknowledged {
			r.Losses[at].Acknowledged = true
		}
	}
}

// keepOwnFront is for the source's entry of a recording, of which ours has the same messages up to end.
func (r *Recording) keepOwnFront(ours *Recording, end batch.Position) {
	// The source may have folded spans whose messages are still here. If it begins earlier, it has them all.
	if r.Start >= ours.Start {
		own := ours.Spans[:ours.spansBefore(end)]
		r.Spans = slices.Concat(own, r.Spans[r.spansBefore(end):])
		r.FrontForgotten = ours.FrontForgotten
	}
	// A day that has rolled keeps fewer producers, and an empty copy has counted none by itself.
	thinned := r.Rolled() && r.ProducersAt == ours.ProducersAt
	if takesTheirs := r.Start == ours.Start && (thinned || end == ours.Start); !takesTheirs {
		r.Producers, r.ProducersAt = ours.Producers, ours.ProducersAt
	}
	r.Start, r.DeletedBelow, r.Expired, r.Gone = ours.Start, ours.DeletedBelow, ours.Expired, ours.Gone
	r.ColdBelow, r.Moves, r.CutsBefore = ours.ColdBelow, ours.Moves, ours.CutsBefore
	r.LocalFrom, r.ColdBytes, r.ColdNewest, r.Cold = ours.LocalFrom, ours.ColdBytes, ours.ColdNewest, ours.Cold
	if r.Aeron != nil && ours.Aeron != nil {
		r.Aeron.raiseFloor(ours.Aeron.Floor)
		r.Aeron.Floor = ours.Aeron.Floor
	}
}

// recallIdleProducers is for a day that may have rolled only here, and so has let go of the names that did not write in it.
func (c *Catalog) recallIdleProducers(r *Recording) {
	if _, whole, err := c.Unrolled(r, r.Producers); err == nil {
		r.Producers = whole
	}
}

// spansBefore counts the spans that begin before a position.
func (r *Recording) spansBefore(position batch.Position) int {
	if position == 0 {
		return 0
	}
	return r.spansUpTo(position - 1)
}

func (r *Recording) hasCut(cut Cut) bool {
	return slices.ContainsFunc(r.Cuts, func(own Cut) bool { return own.Position == cut.Position && own.Time == cut.Time })
}

// notedAt returns another cluster's cut as one that an entry here has made, which is what tells this cluster's
// readers of it. It keeps its place among the spans, for which the offset may wrap around.
func (c Cut) notedAt(index Index) Cut {
	c.SpanOffset += batch.SpanID(c.Index) - batch.SpanID(index)
	c.Index = index
	return c
}

// enterChain links a new recording to the day before it.
func (c *Catalog) enterChain(r *Recording) {
	if before := c.current(r.Previous); before != nil && before.Next == r.ID {
		return
	}
	r.Previous = 0
	last := first(c.Recordings.find(chainTerm(r.Chain), newestFirst))
	if hasEarlierDays := r.Chain != 0 && last != nil && last.ID < r.ID; !hasEarlierDays {
		return
	}
	// The days between were never copied. The earlier ones become a chain of their own, so that no reader is led across
	// the hole. Only the source may give out an id, so that chain is named after its last day.
	parted := last.ID
	if parted == r.Chain {
		parted = 0 // it is the first day, alone
	}
	c.renameChain(last.ID, parted)
}

// setPrevious does nothing if the standby lacks the day.
func (c *Catalog) setPrevious(day, previous RecordingID) {
	if known := c.current(day); known != nil && known.Previous != previous {
		r, _ := c.edit(day)
		r.Previous = previous
	}
}
