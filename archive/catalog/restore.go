package catalog

import (
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// IDRange is the recordings from First to Last, both included.
type IDRange struct {
	First RecordingID `json:"first"`
	Last  RecordingID `json:"last"`
}

// IsUndone reports whether an id may have been given out after the point to which the cluster was restored.
func (h *Head) IsUndone(id RecordingID) bool {
	return slices.ContainsFunc(h.Undone, func(ids IDRange) bool { return ids.First <= id && id <= ids.Last })
}

// AsUploaded returns what a manifest's catalog amounts to without its members. Each recording ends where its objects
// do, and all of it is its cold part. A chain ends in its first day that is not whole, and no hold, lease or consumer
// lies beyond the end.
func (c *Catalog) AsUploaded() (*Catalog, error) {
	next := *c
	for r := range c.Recordings.All() {
		if !next.Recordings.Contains(r.ID) {
			continue // a day after the end of its chain
		}
		if err := next.endAtUploaded(c, r.ID); err != nil {
			return nil, err
		}
		next.fileDrafts()
	}
	for shared := range c.Consumers.All() {
		newest := next.NewestOfChain(shared.Chain)
		// One that was astray already must still be told so.
		if newest != nil && shared.Cursor.Position > newest.Settled() && c.CheckConsumer(shared) == nil {
			k := *shared
			k.Cursor = newest.CursorAt(newest.Settled())
			next.Consumers.Put(&k)
		}
	}
	return &next, nil
}

func (c *Catalog) endAtUploaded(whole *Catalog, id RecordingID) error {
	r, _ := c.edit(id)
	end := r.Uploaded()
	producers, producersAt := r.UploadedProducers()
	cutShort := !r.Stopped || end < r.Stop
	if cutShort && r.Rolled() {
		newest, nextDay := whole.NewestDay(r), whole.Recordings.Get(r.Next)
		unrolled, withIdle, err := whole.Unrolled(r, producers)
		if err != nil {
			return err
		}
		*r, producers = *unrolled, withIdle
		r.Stopped, r.Stop, r.StoppedAt = newest.Stopped, newest.Stop, newest.StoppedAt
		for day := range whole.Days(nextDay) {
			c.Recordings.remove(day.ID)
			c.Objects.cut(day.ID, 0)
			c.Undone = append(slices.Clip(c.Undone), IDRange{day.ID, day.ID})
		}
	}

	c.BeginFilesAt(r, end, producers)
	r.Producers, r.ProducersAt = producers, producersAt
	if !cutShort {
		return nil
	}
	r.cutShortAt(end)
	c.Objects.cut(id, end) // or those beyond a gap would stay borrowed for ever
	if last := c.Objects.At(id, end-1); r.Aeron != nil && last != nil && last.EndByte != nil {
		// Without files, only the tail says where the stream goes on. One that is there already includes padding.
		r.Aeron.raiseTail(Mark{Position: end, Byte: *last.EndByte})
		r.Aeron.cut(end, new(r.Aeron.Tail.Byte))
	}
	return nil
}

// cutShortAt takes from a recording all that speaks of messages from a position on.
func (r *Recording) cutShortAt(end batch.Position) {
	r.Relay = nil
	r.Spans = slices.DeleteFunc(slices.Clone(r.Spans), func(s Span) bool { return s.First > end })
	if r.Stopped {
		r.Stop = end
	}
	if r.Aeron != nil {
		r.Aeron.cut(end, nil)
	}
	r.Holds = maps.Clone(r.Holds)
	for name, position := range r.Holds {
		r.Holds[name] = min(position, end)
	}
	r.Leases = slices.Clone(r.Leases)
	for i := range r.Leases {
		r.Leases[i].Position = min(r.Leases[i].Position, end)
	}
	if r.Replication != nil && r.Replication.State == ReplicationSynced {
		r.Replication = new(*r.Replication)
		r.Replication.State = ReplicationStopped
	}
}

// Restored returns the catalog with which one member founds a new cluster, given what AsUploaded has returned. The
// original may have gone on from there, so each recording has a possible loss noted at its end, and the new cluster
// gives out no id, span or producer number that the original may have.
func (c *Catalog) Restored(self MemberID, jump batch.SpanID, now batch.Time) *Catalog {
	next := *c
	next.Index += forcedIndexGap
	next.SpanOffset += jump
	next.Epoch = Epoch{Number: next.Index, Leader: self, Voters: []MemberID{self}, Opened: now}
	next.skipRecordingIDs()
	next.Site, next.IndexOffset = Site{}, 0 // it is a primary in a family of its own, with a new log
	next.Change, next.Members, next.Replacements, next.LostEntriesOn, next.Deliveries = nil, nil, nil, nil, nil
	next.prefer("")

	next.forgetDelays()
	next.fileDrafts()
	for shared := range c.Recordings.All() {
		if shared.Rolled() {
			continue // nothing can have been added to it
		}
		r, _ := next.edit(shared.ID)
		end := r.Settled()
		next.noteCut(r, end, now, true)
		if !r.Stopped {
			next.announce(EventLost, r, end, "restored from a backup")
			next.beginSpan(r, end)
		}
		next.fileDrafts()
	}
	next.timeEventsAfter(c.LastEvent, now)
	return &next
}
