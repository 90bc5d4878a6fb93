package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Move notes that a recording got the positions from First to End out of another one. A member
// takes the files from that one's folder if it has them there, and otherwise from a peer.
type Move struct {
	Index Index `json:"index"`
	// From is 0 once that recording's folder may hold other files under the same names.
	From  RecordingID    `json:"from,omitempty"`
	First batch.Position `json:"first"`
	End   batch.Position `json:"end"`
}

// Extent is what a leader's checks of a recording's files rest on.
type Extent struct {
	DeletedBelow batch.Position `json:"deleted_below"`
	Start        batch.Position `json:"start"`
	// Stop is zero while the recording is active.
	Stop Cursor `json:"stop,omitzero"`
}

// Extent returns the recording's present extent.
func (r *Recording) Extent() Extent {
	return Extent{r.DeletedBelow, r.Start, r.CursorAt(r.Stop)}
}

// Attach lowers a recording's start over segments that a majority has checked and synced.
type Attach struct {
	To      batch.Position `json:"to"`
	Checked Extent         `json:"checked"`
	// Carried lists the span ids in the segments, in order, if the recording has those folded.
	Carried []Carried `json:"carried,omitempty"`
	// Byte is where the first batch begins, in a recording of Aeron's frames.
	Byte *BytePosition `json:"byte,omitempty"`
}

// Migrate moves all of a stopped recording onto either end of the mutation's recording.
type Migrate struct {
	Source        RecordingID `json:"source"`
	SourceChecked Extent      `json:"source_checked"`
	Checked       Extent      `json:"checked"`
	// The producer state of each recording that is stopped, as of its stop position.
	SourceProducers []byte `json:"source_producers,omitempty"`
	Producers       []byte `json:"producers,omitempty"`
}

func changedMeanwhile(r *Recording) error {
	return fault.New(fault.Unavailable, "recording %d has changed meanwhile; try again", r.ID)
}

func (c *Catalog) attach(r *Recording, a Attach) error {
	if r.Start != a.Checked.Start || r.DeletedBelow != a.Checked.DeletedBelow {
		return changedMeanwhile(r)
	}
	if err := r.CheckAllLocal("attach segments to"); err != nil {
		return err
	}
	if err := c.CheckOldestDay(r, "take segments back"); err != nil {
		return err
	}
	if a.To >= r.Start || a.To < r.Spans[0].First {
		return fault.New(fault.OutOfRange, "recording %d has no detached segment at position %d",
			r.ID, a.To).At(r.Start)
	}
	spans, err := r.Unfolded(a)
	if err != nil {
		return err
	}
	c.voidMovesFrom(r.ID)
	r.Spans = spans
	r.lowerStart(a.To)
	if r.HasFrames() && a.Byte != nil {
		r.Aeron.lowerFloor(Mark{Position: a.To, Byte: *a.Byte})
	}
	if r.Aeron != nil && r.Aeron.Exposed {
		r.Aeron.attachMarked(a.To)
	}
	c.announce(EventAttached, r, r.Start, "")
	return nil
}

// lowerStart gives the recording earlier messages. They do not change its producer state: attached
// ones are counted in it already, and migrated ones were another recording's.
func (r *Recording) lowerStart(to batch.Position) {
	r.ProducersAt = max(r.ProducersAt, r.Start)
	r.Start, r.DeletedBelow = to, min(r.DeletedBelow, to)
	r.trimExpired()
}

// voidMovesFrom stops members from looking for moved segments in a recording's folder, which is about
// to get other files that may have the same names.
func (c *Catalog) voidMovesFrom(id RecordingID) {
	for shared := range c.Recordings.MovedFrom(id) {
		r, _ := c.edit(shared.ID)
		r.Moves = slices.Clone(r.Moves)
		for i := range r.Moves {
			if r.Moves[i].From == id {
				r.Moves[i].From = 0
			}
		}
	}
}

// IsMovedInFront reports whether a position came with a migration in front of the recording. Whatever the recording
// itself once had there was deleted before that.
func (r *Recording) IsMovedInFront(position batch.Position) bool {
	return slices.ContainsFunc(r.Moves, func(m Move) bool {
		moved, _ := r.SpanAt(position)
		// A migration onto the end begins the next span itself, so only one in front is followed by an older span.
		following := r.Spans[max(r.spansUpTo(m.End)-1, 0)]
		return m.First <= position && position < m.End && following.ID < moved.ID
	})
}

// CheckMigration returns why all of source cannot move onto an end of r, or nil if it can.
func (r *Recording) CheckMigration(source *Recording) error {
	inFront := source.Stop == r.Start
	switch {
	case source.ID == r.ID:
		return fault.New(fault.Invalid, "recording %d cannot migrate into itself; name two recordings", r.ID)
	case source.Chain != 0, r.Chain != 0:
		return checkOutsideChains(source, r)
	case source.Aeron != nil:
		return errAeronMigration(source)
	case r.Aeron != nil:
		return errAeronMigration(r)
	case !source.Stopped:
		return fault.New(fault.Conflict, "recording %d is active; stop it before migrating its segments", source.ID)
	case source.Start == source.Stop:
		return fault.New(fault.Conflict, "recording %d is empty, so there is nothing to migrate", source.ID)
	case !inFront && !r.Stopped:
		return fault.New(fault.Conflict,
			"recording %d ends at %d and recording %d starts at %d, which leaves a gap or an overlap; "+
				"to migrate onto the end of recording %[3]d, stop it first", source.ID, source.Stop, r.ID, r.Start)
	case !inFront && source.Start != r.Stop:
		return fault.New(fault.Conflict,
			"recording %d holds %d..%d and recording %d holds %d..%d, which leaves a gap or an overlap; "+
				"one must end where the other starts", source.ID, source.Start, source.Stop, r.ID, r.Start, r.Stop)
	case source.DeletedBelow < source.Start:
		return errDetached(source)
	case inFront && r.DeletedBelow < r.Start:
		return errDetached(r)
	case source.HasColdPart():
		return source.CheckAllLocal("migrate")
	case inFront && r.HasColdPart():
		return r.CheckAllLocal("migrate segments in front of")
	}
	return cmp.Or(source.checkUnheld(Unbounded), source.CheckNotReplicating(), r.CheckNotReplicating())
}

func errDetached(r *Recording) error {
	return fault.New(fault.Conflict,
		"recording %d has detached segments; attach them, or delete them with delete-detached, first", r.ID)
}

func (c *Catalog) migrate(r *Recording, m Migrate) error {
	shared, err := c.Recording(m.Source)
	if err != nil {
		return err
	}
	if err := r.CheckMigration(shared); err != nil {
		return err
	}
	if shared.Extent() != m.SourceChecked || r.Extent() != m.Checked {
		return changedMeanwhile(r)
	}
	c.voidMovesFrom(r.ID)
	source, _ := c.edit(m.Source)
	move := Move{Index: c.Index, From: source.ID, First: source.Start, End: source.Stop}

	// The two recordings' span ids may be equal or out of order, so the spans take this entry's.
	var moved []Span
	for at := move.First; at < move.End; {
		span, end := source.SpanAt(at)
		moved = append(moved, Span{
			ID:      c.NewestSpan(),
			Stamped: cmp.Or(span.Stamped, span.ID),
			Tag:     span.Tag,
			First:   at,
			Epoch:   span.Epoch,
		})
		at = end
	}
	if move.End == r.Start {
		own := slices.Clone(r.Spans[max(r.spansUpTo(r.Start)-1, 0):])
		own[0].First = r.Start
		r.Spans = append(moved, own...)
		r.FrontForgotten = false
		r.lowerStart(move.First)
	} else {
		replaced := func(s Span) bool { return s.First >= move.First }
		r.Spans = append(slices.DeleteFunc(slices.Clone(r.Spans), replaced), moved...)
		c.beginSpan(r, move.End)
		r.Stop = move.End
		r.Producers = m.Producers
		r.ProducersAt = move.End
	}
	r.Moves = append(slices.Clip(r.Moves), move)
	r.forgetSourceSpans()

	sameChannel := source.Channel == r.Channel && source.Stream == r.Stream
	if c.Format() >= Format2 && sameChannel && !source.HasLostItsFront() {
		source.Gone = Gone{Start: move.End} // a replay of the channel by time misses nothing
	}
	source.DeletedBelow = move.End
	source.Start = move.End
	source.Moves = nil
	source.Producers = m.SourceProducers
	source.ProducersAt = move.End
	c.shedDeleted(source)
	left := c.announce(EventMigrated, source, move.First, fmt.Sprintf("to recording %d", r.ID))
	arrived := c.announce(EventMigrated, r, move.First, fmt.Sprintf("from recording %d", source.ID))
	if c.Format() >= Format2 {
		left.OtherRecording, arrived.OtherRecording = r.ID, source.ID
	}
	return nil
}
