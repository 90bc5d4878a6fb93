package catalog

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// A recording gains a span with every extension and failover. Once their segments are deleted, neighbouring
// spans are folded into one, which stands for a range of ids. That is enough to take the segments back, since
// their batches name the spans, and an attach unfolds them again.
//
// No fold crosses a cut or a migration. So whatever a cut has dropped carries an id outside the range. What a
// restore has undone may not, and shows only once the whole fold is attached. Segments in cold storage come
// back a few at a time, so their spans are never folded.

const (
	// exactSpans is how many of the spans up to the start are never folded.
	exactSpans = 16
	// maxDeletedSpans bounds the deleted spans that cuts and migrations keep from being folded together.
	maxDeletedSpans = exactSpans + 64
)

// Fold is what a span knows of the earlier ones that it stands for.
type Fold struct {
	// Oldest is the id that the first batch carries.
	Oldest batch.SpanID `json:"oldest"`
	// Joints is the sum of joint over each place where the id changes.
	Joints uint32 `json:"joints,omitempty"`
}

// Carried says that the batches from First on carry a span's id.
type Carried struct {
	ID    batch.SpanID   `json:"id"`
	First batch.Position `json:"first"`
}

func joint(at batch.Position, next batch.SpanID) uint32 {
	place := binary.LittleEndian.AppendUint64(nil, uint64(at))
	sum := sha256.Sum256(binary.LittleEndian.AppendUint64(place, uint64(next)))
	return binary.LittleEndian.Uint32(sum[:])
}

func (s Span) isFolded() bool { return s.Fold != Fold{} }

// newest and oldest bound the ids that the span's batches carry. They are equal unless it is folded.
func (s Span) newest() batch.SpanID { return cmp.Or(s.Stamped, s.ID) }
func (s Span) oldest() batch.SpanID { return cmp.Or(s.Fold.Oldest, s.newest()) }

func (s Span) covers(carried batch.SpanID) bool {
	return s.oldest() <= carried && carried <= s.newest()
}

// carrying returns the span with another id in its newest batches.
func (s Span) carrying(id batch.SpanID) Span {
	if s.Stamped != 0 {
		s.Stamped = id
	} else {
		s.ID = id
	}
	return s
}

// mayBeNamed reports whether a cursor into the span may have that id.
func (s Span) mayBeNamed(id batch.SpanID) bool { return s.ID == id || s.Stamped == 0 && s.covers(id) }

// shedDeleted makes a recording's entry let go of what it knew about segments that are now deleted.
func (c *Catalog) shedDeleted(r *Recording) {
	if c.Format() < Format2 {
		return
	}
	r.foldSpans()
	r.forgetOldestSpans()
	r.dropDeletedCuts()
	r.dropDeletedSourceSpans()
}

func (r *Recording) foldSpans() {
	cutAt := map[batch.Position]bool{}
	for _, cut := range r.Cuts {
		cutAt[cut.Position] = true
	}
	foldable := r.spansUpTo(r.Start) - exactSpans
	spans := []Span{r.Spans[0]}
	for i := 1; i < len(r.Spans); i++ {
		last, next := &spans[len(spans)-1], r.Spans[i]
		// The span of the last deleted message stays exact: a reader's cursor at the start names it.
		deleted := i < foldable && r.isDeletedThrough(last.First, r.Spans[i+1].First)
		cold := last.First < r.ColdBelow
		if deleted && !cold && !cutAt[next.First] && last.leadsTo(next) {
			*last = last.foldedWith(next)
		} else {
			spans = append(spans, next)
		}
	}
	r.Spans = spans
}

// isDeletedThrough reports whether all from first to last, both included, is deleted.
func (r *Recording) isDeletedThrough(first, last batch.Position) bool {
	expired := slices.ContainsFunc(r.Expired, func(e Range) bool { return e.First <= first && last < e.End })
	return expired || last < r.DeletedBelow
}

// leadsTo reports whether one recording wrote both spans, and they came here together.
func (s Span) leadsTo(next Span) bool {
	bothOwn := s.Stamped == 0 && next.Stamped == 0
	oneMigration := s.Stamped != 0 && next.Stamped != 0 && s.ID == next.ID
	return (bothOwn || oneMigration) && s.Tag == next.Tag && s.newest() <= next.oldest()
}

func (s Span) foldedWith(next Span) Span {
	fold := Fold{Oldest: s.oldest(), Joints: s.Fold.Joints + next.Fold.Joints}
	if s.newest() != next.oldest() {
		fold.Joints += joint(next.First, next.oldest())
	}
	next.First, next.Fold = s.First, fold
	return next
}

// forgetOldestSpans ends the growth that folding cannot. The segments of a forgotten span cannot be attached
// again, so it spares a recording whose files an operator may have kept.
func (r *Recording) forgetOldestSpans() {
	excess := r.spansUpTo(r.DeletedBelow) - 1 - maxDeletedSpans
	if excess <= 0 || r.ColdBelow > 0 {
		return
	}
	r.Spans = slices.Clone(r.Spans[excess:])
	r.FrontForgotten = true
	known := r.Spans[0].First
	r.Moves = without(r.Moves, func(m Move) bool { return m.End <= known })
	r.Losses = without(r.Losses, func(l Loss) bool { return l.Acknowledged && l.End <= known })
}

// dropDeletedCuts drops the cuts of deleted positions that a later cut can answer for. That one has also
// ended every span that they did, so a member that was away still finds its tail explained.
func (r *Recording) dropDeletedCuts() {
	known := r.Spans[0].First
	var kept []Cut
	deepestLater := Unbounded
	for _, cut := range slices.Backward(r.Cuts) {
		forgotten := r.FrontForgotten && max(cut.Position, deepestLater) < known
		overtaken := !cut.Lost && deepestLater <= cut.Position && cut.Position < r.DeletedBelow
		if !forgotten && !overtaken {
			kept = append(kept, cut)
		}
		if !cut.Recopy {
			deepestLater = min(deepestLater, cut.Position)
		}
	}
	slices.Reverse(kept)
	r.Cuts = kept
}

// dropDeletedSourceSpans keeps the source's spans from that of the last deleted message on.
func (r *Recording) dropDeletedSourceSpans() {
	if r.Replication == nil {
		return
	}
	own := *r.Replication
	for len(own.Spans) > 1 && own.Spans[1].First < r.DeletedBelow {
		own.Spans = own.Spans[1:]
	}
	r.Replication = &own
}

// IsFoldedFrom reports whether an attach down to a position has to say which ids its batches carry.
func (r *Recording) IsFoldedFrom(to batch.Position) bool {
	return slices.ContainsFunc(r.Spans[max(r.spansUpTo(to)-1, 0):], Span.isFolded)
}

// Unfolded returns the recording's spans after an attach, or fault.Conflict if its batches are not those
// that the spans were folded from.
func (r *Recording) Unfolded(a Attach) ([]Span, error) {
	if !r.IsFoldedFrom(a.To) {
		return r.Spans, nil
	}
	if len(a.Carried) == 0 || a.Carried[0].First != a.To {
		return nil, changedMeanwhile(r)
	}
	var spans []Span
	for i, span := range r.Spans {
		parts := []Span{span}
		// The last span is never folded, so a folded one ends where the next begins.
		if span.isFolded() && r.Spans[i+1].First > a.To {
			end := r.Spans[i+1].First
			var fits bool
			parts, fits = span.unfold(end, a.Carried)
			if !fits {
				return nil, fault.New(fault.Conflict,
					"a segment between positions %d and %d is foreign: it is not part of the history of "+
						"recording %d; take it away", max(span.First, a.To), end, r.ID)
			}
		}
		spans = append(spans, parts...)
	}
	// An earlier attach may have ended in the middle of a span, whose two parts now meet.
	return slices.CompactFunc(spans, isSameSpan), nil
}

func isSameSpan(a, b Span) bool {
	sameIDs := a.ID == b.ID && a.Stamped == b.Stamped && a.Tag == b.Tag
	return sameIDs && !a.isFolded() && !b.isFolded()
}

// unfold splits a folded span that lasts until end. What the batches do not reach stays folded.
func (s Span) unfold(end batch.Position, carried []Carried) (parts []Span, fits bool) {
	rest := s
	for _, run := range slices.Backward(carried) {
		if run.First >= end || end == s.First {
			continue
		}
		if !rest.covers(run.ID) {
			return nil, false
		}
		if run.ID != rest.newest() {
			rest.Fold.Joints -= joint(end, rest.newest())
		}
		rest = rest.carrying(run.ID)
		end = max(run.First, s.First)
		part := rest
		part.First, part.Fold = end, Fold{}
		parts = append(parts, part)
	}
	if end > s.First {
		parts = append(parts, rest)
	} else if rest.Fold != (Fold{Oldest: rest.newest()}) {
		return nil, false
	}
	slices.Reverse(parts)
	return parts, true
}
