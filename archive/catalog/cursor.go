package catalog

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Cursor is a place in one history of a recording: the next position, and the span of the message
// before it. A zero Span vouches for nothing before Position.
type Cursor struct {
	Position batch.Position `json:"position"`
	Span     batch.SpanID   `json:"span,omitempty"`
}

// ReasonUnheardOf marks a fault.Lost that no cut explains. On a standby, the history may only be still to come.
const ReasonUnheardOf fault.Reason = "unheard_of"

// spanBefore returns the span of the message before a position, or the zero Span.
func (r *Recording) spanBefore(position batch.Position) Span {
	if position == 0 {
		return Span{}
	}
	span, _ := r.SpanAt(position - 1)
	return span
}

// CursorAt returns the cursor for a position in the present history. It has no span where those are folded.
func (r *Recording) CursorAt(position batch.Position) Cursor {
	span := r.spanBefore(position)
	if span.isFolded() {
		return Cursor{Position: position}
	}
	return Cursor{Position: position, Span: span.ID}
}

// Era is the place, among the span ids, of the recording's latest span or cut. It means the same at every site, so a
// standby with a lower one has yet to follow an extension, a roll or a truncation, or only a change of leader.
func (r *Recording) Era() batch.SpanID {
	era := r.Spans[len(r.Spans)-1].ID // not LastSpan, which on a standby is its own
	for _, cut := range r.Cuts {
		if !cut.Recopy {
			era = max(era, cut.place())
		}
	}
	return era
}

// CheckCursor returns a fault.Truncated or fault.Lost error if what lies before the cursor is no
// longer the recording's history. The error's position is the end of what still is. It is fault.Purged
// if that was deleted so long ago that the catalog cannot tell.
func (r *Recording) CheckCursor(c Cursor) error {
	if c.Span == 0 || r.spanBefore(c.Position).ID == c.Span {
		return nil
	}
	if err := r.CheckAcknowledged(c); err != nil {
		return err
	}
	return r.errCannotTell(c)
}

// CheckAcknowledged is CheckCursor for a producer, which reads nothing there and may stay idle for any
// time. So it also passes a cursor that a folded span may have given out.
func (r *Recording) CheckAcknowledged(c Cursor) error {
	if c.Span == 0 || r.spanBefore(c.Position).mayBeNamed(c.Span) {
		return nil
	}
	if cut, found := r.cutBehind(c); found {
		return cut.Err(r.ID)
	}
	if r.FrontForgotten && c.Position <= r.Spans[0].First {
		return r.errCannotTell(c)
	}
	// No cut explains it, so the recording itself has gone back. Only the cursor's own span can
	// show how much the two histories share.
	shared := r.Start
	for _, span := range r.Spans {
		if _, end := r.SpanAt(span.First); span.ID == c.Span && end < c.Position {
			shared = max(shared, end)
		}
	}
	return fault.New(fault.Lost,
		"position %d of span %d is not in the history of recording %d, as after a return to a backup; "+
			"start again from %d",
		c.Position, c.Span, r.ID, shared).At(shared).Because(ReasonUnheardOf)
}

// cutBehind returns the deepest cut that has taken messages before a cursor. A loss that a member found counts as one.
func (r *Recording) cutBehind(c Cursor) (deepest Cut, found bool) {
	if c.Span == 0 {
		return Cut{}, false
	}
	var cuts []Cut
	if cut, wasCut := r.CutSince(c.Span); wasCut {
		cuts = append(cuts, cut)
	}
	for _, loss := range r.Losses {
		if loss.wasFound() && loss.Span == c.Span {
			cuts = append(cuts, loss.asCut())
		}
	}
	return deepestBefore(c.Position, cuts)
}

// deepestBefore returns the cut with the lowest position, if that is before the given one.
func deepestBefore(position batch.Position, cuts []Cut) (deepest Cut, found bool) {
	return deepestCut(cuts, func(cut Cut) bool { return cut.Position < position })
}

func (r *Recording) errCannotTell(c Cursor) error {
	return fault.New(fault.Purged,
		"the messages before position %d of recording %d are deleted, and span %d went with them; "+
			"go on from position %d without a span", c.Position, r.ID, c.Span, r.Start).At(r.Start)
}
