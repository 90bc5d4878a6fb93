package catalog

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// Range is the positions from First up to End.
type Range struct {
	First batch.Position `json:"first"`
	End   batch.Position `json:"end"`
}

// Gone says how recent the messages below a recording's start were.
type Gone struct {
	// Start is the recording's start when this was noted. It says nothing of any other.
	Start  batch.Position `json:"start"`
	Newest batch.Time     `json:"newest"`
}

// IsDeleted reports whether the segment that begins at a position is to be deleted on every member.
func (r *Recording) IsDeleted(first batch.Position) bool {
	expired := slices.ContainsFunc(r.Expired, func(e Range) bool { return e.First <= first && first < e.End })
	return expired || first < r.DeletedBelow
}

// Detached lists the positions whose segments are detached and not deleted.
func (r *Recording) Detached() (detached []Range) {
	first := r.DeletedBelow
	for _, expired := range r.Expired {
		detached = append(detached, Range{first, expired.First})
		first = expired.End
	}
	if first < r.Start {
		detached = append(detached, Range{first, r.Start})
	}
	return detached
}

// HasLostItsFront reports whether messages that the recording once had lie below its start.
func (r *Recording) HasLostItsFront() bool {
	stillInTheChannel := r.Previous != 0 || r.Gone == Gone{Start: r.Start}
	// A copy begins wherever its source did at the time, and the source's front may have been gone.
	isLateCopy := r.Replication != nil && r.Start > 0
	return (r.Start > r.Spans[0].First || r.FrontForgotten || isLateCopy) && !stillInTheChannel
}

// OldestPossible is a time before which the recording has never had a message. It is zero for one
// with messages from elsewhere, which may be of any age.
func (r *Recording) OldestPossible() batch.Time {
	if r.Previous != 0 {
		return r.Gone.Newest // time never goes back along a chain
	}
	migrated := slices.ContainsFunc(r.Spans, func(s Span) bool { return s.Stamped != 0 })
	if migrated || r.FrontForgotten || r.Replication != nil {
		return 0
	}
	return r.Created
}

// expire deletes the segments from one position up to the recording's start, and spares the detached
// ones below them.
func (c *Catalog) expire(r *Recording, from batch.Position) {
	if from == r.DeletedBelow {
		c.deleteBelow(r, r.Start)
		return
	}
	r.Expired = slices.Clone(r.Expired)
	if last := len(r.Expired) - 1; last >= 0 && r.Expired[last].End == from {
		r.Expired[last].End = r.Start
	} else {
		r.Expired = append(r.Expired, Range{from, r.Start})
	}
	c.announce(EventSegmentsDeleted, r, r.Start, "all but the detached segments")
}

// trimExpired keeps the expired ranges above DeletedBelow and below the start, after either has moved.
func (r *Recording) trimExpired() {
	var kept []Range
	for _, expired := range r.Expired {
		expired.End = min(expired.End, r.Start)
		switch {
		case expired.First >= expired.End:
		case expired.First <= r.DeletedBelow:
			r.DeletedBelow = max(r.DeletedBelow, expired.End)
		default:
			kept = append(kept, expired)
		}
	}
	r.Expired = kept
}
