package catalog

import (
	"cmp"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// rememberedTombstones bounds the tombstones of channels that have no recording left. Those of the
// other channels are all kept, and are at most one more than the channel's recordings.
const rememberedTombstones = 4096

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

// Tombstone stands for purged recordings of one channel and stream, with messages stamped from
// Oldest to Newest. It lets a replay by time tell a quiet hour from one that was deleted.
type Tombstone struct {
	Index   Index    `json:"index"`
	Channel string   `json:"channel"`
	Stream  StreamID `json:"stream"`
	// First and Last are the ids of the recordings. The channel has none left between them.
	First  RecordingID `json:"first"`
	Last   RecordingID `json:"last"`
	Oldest batch.Time  `json:"oldest"`
	Newest batch.Time  `json:"newest"`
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
	stillInTheChannel := r.Gone == Gone{Start: r.Start}
	// A copy begins wherever its source did at the time, and the source's front may have been gone.
	isLateCopy := r.Replication != nil && r.Start > 0
	return (r.Start > r.Spans[0].First || r.FrontForgotten || isLateCopy) && !stillInTheChannel
}

// OldestPossible is a time before which the recording has never had a message. It is zero for one
// with messages from elsewhere, which may be of any age.
func (r *Recording) OldestPossible() batch.Time {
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

// bury leaves a tombstone for a recording that has just left the catalog.
func (c *Catalog) bury(r *Recording) {
	hadMessages := r.Stop > r.Start || r.HasLostItsFront()
	if c.Format() < Format2 || !hadMessages {
		return
	}
	stone := &Tombstone{
		Index: c.Index, Channel: r.Channel, Stream: r.Stream, First: r.ID, Last: r.ID,
		Oldest: r.OldestPossible(), Newest: r.StoppedAt,
	}
	var kept []*Tombstone
	for _, other := range c.Tombstones {
		first := min(stone.First, other.First)
		last := max(stone.Last, other.Last)
		sameChannel := other.Channel == r.Channel && other.Stream == r.Stream
		if !sameChannel || c.survivesBetween(r.Channel, r.Stream, first, last) {
			kept = append(kept, other)
			continue
		}
		stone.First, stone.Last = first, last
		stone.Oldest = min(stone.Oldest, other.Oldest)
		stone.Newest = max(stone.Newest, other.Newest)
	}
	if len(kept) >= rememberedTombstones {
		kept = c.withoutOldestUnused(kept)
	}
	c.Tombstones = append(kept, stone)
}

// Buried returns the tombstones. Format 1 keeps none, so there they are made from the remembered events.
func (c *Catalog) Buried() (stones []*Tombstone) {
	if c.Format() >= Format2 {
		return c.Tombstones
	}
	stopped := map[RecordingID]batch.Time{}
	for _, e := range c.Events {
		switch {
		case e.Kind == EventStopped:
			stopped[e.Recording] = e.Time
		case e.Kind == EventDeleted && e.Position > 0:
			// Each was a catalog entry of its own, so counting them gives indexes below any later one.
			stones = append(stones, &Tombstone{
				Index: Index(len(stones) + 1), Channel: e.Channel, Stream: e.Stream,
				First: e.Recording, Last: e.Recording, Newest: cmp.Or(stopped[e.Recording], e.Time),
			})
		}
	}
	return stones
}

// survivesBetween reports whether a channel and stream have a recording with an id between two others.
func (c *Catalog) survivesBetween(channel string, stream StreamID, low, high RecordingID) bool {
	next := first(c.Recordings.find(streamTerm(byStream, channel, stream), above(low)))
	return next != nil && next.ID < high
}

// withoutOldestUnused drops the oldest tombstone of a channel that has no recording.
func (c *Catalog) withoutOldestUnused(stones []*Tombstone) []*Tombstone {
	if at := slices.IndexFunc(stones, func(t *Tombstone) bool { return c.newestOf(t.Channel) == nil }); at >= 0 {
		return slices.Delete(stones, at, at+1)
	}
	return stones
}
