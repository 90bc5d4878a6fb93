package catalog

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog/internal/tree"
)

// rememberedTombstones bounds the tombstones of channels that have no recording left. Those of the
// other channels are all kept, and are at most one more than the channel's recordings.
const rememberedTombstones = 4096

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

// Tombstones is a catalog's tombstones.
type Tombstones struct {
	Table[*Tombstone]
	// places has them by channel, and within one by First.
	places tree.Map[*Tombstone]
	// maybeUnused has every one whose channel has no recording, and some others until they are next looked at.
	maybeUnused Table[*Tombstone]
}

func placeOf(channel string, id RecordingID) tree.Key {
	return term{kind: byChannel, name: channel}.key(uint64(id))
}

func (t *Tombstones) add(stone *Tombstone) {
	putRow(&t.Table, stone)
	t.places = tree.Put(t.places, placeOf(stone.Channel, stone.First), stone)
	putRow(&t.maybeUnused, stone)
}

func (t *Tombstones) drop(stone *Tombstone) {
	removeRow(&t.Table, stone)
	t.places = tree.Delete(t.places, placeOf(stone.Channel, stone.First))
	removeRow(&t.maybeUnused, stone)
}

// between yields a channel's tombstones whose First is from one id up to another.
func (t *Tombstones) between(channel string, low, high RecordingID) iter.Seq[*Tombstone] {
	places, end := t.places.From(placeOf(channel, low)), placeOf(channel, high)
	return func(yield func(*Tombstone) bool) {
		for place, stone := range places {
			if place.Compare(end) >= 0 || stone.Channel == channel && !yield(stone) {
				return
			}
		}
	}
}

// Buried returns a channel's tombstones, the oldest recordings' first.
func (c *Catalog) Buried(channel string) []*Tombstone {
	if c.Format() >= Format2 {
		return slices.Collect(c.Tombstones.between(channel, 0, math.MaxUint64))
	}
	return slices.DeleteFunc(c.tombstonesOfEvents(), func(stone *Tombstone) bool { return stone.Channel != channel })
}

// tombstonesOfEvents is for format 1, which keeps none. It makes them from the remembered events.
func (c *Catalog) tombstonesOfEvents() (stones []*Tombstone) {
	stopped := map[RecordingID]batch.Time{}
	for e := range c.Events.All() {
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

// bury leaves a tombstone for a recording that has just left the catalog. It takes in those that no
// recording of the channel and stream keeps apart from it.
func (c *Catalog) bury(r *Recording) {
	c.leaveChannel(r)
	hadMessages := r.Stop > r.Start || r.HasLostItsFront()
	if c.Format() < Format2 || !hadMessages {
		return
	}
	stone := &Tombstone{
		Index: c.Index, Channel: r.Channel, Stream: r.Stream, First: r.ID, Last: r.ID,
		Oldest: r.OldestPossible(), Newest: r.StoppedAt,
	}
	if next := c.Recordings.Get(r.Next); next != nil && next.Gone.Newest != 0 {
		stone.Newest = next.Gone.Newest // a copy's day may have ended years after its last message was stamped
	}
	low, high := c.neighboursOf(r)
	for other := range c.Tombstones.between(r.Channel, low, high) {
		if other.Stream != r.Stream || other.Last > high {
			continue
		}
		c.Tombstones.drop(other)
		stone.First = min(stone.First, other.First)
		stone.Last = max(stone.Last, other.Last)
		stone.Oldest = min(stone.Oldest, other.Oldest)
		stone.Newest = max(stone.Newest, other.Newest)
	}
	if c.Tombstones.Len() >= rememberedTombstones {
		c.dropOldestUnused()
	}
	c.Tombstones.add(stone)
}

// neighboursOf returns the nearest ids on either side of a purged recording that its channel and stream
// still have. Where there is none, it gives the lowest or highest number.
func (c *Catalog) neighboursOf(r *Recording) (low, high RecordingID) {
	stream := streamTerm(byStream, r.Channel, r.Stream)
	high = math.MaxUint64
	if before := first(c.Recordings.find(stream, order{from: uint64(r.ID), falling: true})); before != nil {
		low = before.ID
	}
	if after := first(c.Recordings.find(stream, above(r.ID))); after != nil {
		high = after.ID
	}
	return low, high
}

// leaveChannel is for a recording that is purged or renamed, and may have been its channel's last.
func (c *Catalog) leaveChannel(r *Recording) {
	for other := range c.Recordings.OfChannel(r.Channel) {
		if other.ID != r.ID {
			return
		}
	}
	for stone := range c.Tombstones.between(r.Channel, 0, math.MaxUint64) {
		putRow(&c.Tombstones.maybeUnused, stone)
	}
}

// dropOldestUnused drops the oldest tombstone of a channel that has no recording, if there is one.
func (c *Catalog) dropOldestUnused() {
	for stone := range c.Tombstones.maybeUnused.All() {
		if c.newestOf(stone.Channel) == nil {
			c.Tombstones.drop(stone)
			return
		}
		removeRow(&c.Tombstones.maybeUnused, stone)
	}
}
