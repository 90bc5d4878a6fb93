package catalog

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// SharedWith returns how far, up to end, a standby's recording has the messages that its source's has or had.
func (r *Recording) SharedWith(theirs *Recording, end batch.Position) batch.Position {
	if r.Tag != theirs.Tag {
		return r.Start
	}
	for end > r.Start {
		span := r.spanBefore(end)
		forgotten := end <= theirs.Spans[0].First && end <= theirs.Start
		if forgotten || theirs.spanBefore(end).mayBeNamed(span.ID) {
			break
		}
		// The source may have ended this span earlier, or may not have it at all.
		ends := span.First
		for _, other := range theirs.Spans {
			if _, otherEnd := theirs.SpanAt(other.First); other.ID == span.ID && otherEnd < end {
				ends = max(ends, otherEnd)
			}
		}
		end = ends
	}
	// The source may have purged its front, and migrated other messages into its place.
	front := max(r.Start, theirs.Start)
	if front < end && r.spanBefore(front+1).ID != theirs.spanBefore(front+1).ID {
		return r.Start
	}
	return max(end, r.Start)
}

// EndAsOf returns a bound on what was committed when the newest span in the catalog had that id.
func (r *Recording) EndAsOf(newest batch.SpanID) batch.Position {
	end := r.bound()
	for _, span := range slices.Backward(r.Spans) {
		if span.ID <= newest {
			break
		}
		end = min(end, span.First)
	}
	return end
}
