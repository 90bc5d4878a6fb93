package catalog

import (
	"cmp"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// The bounds of a recording's segment size, in bytes.
const (
	MinSegmentSize = 64 << 10
	MaxSegmentSize = 1 << 30
)

func (c *Catalog) create(create Create, now batch.Time) (RecordingID, error) {
	switch {
	case create.Channel == "":
		return 0, fault.New(fault.Invalid, "the channel name is empty; give one such as \"orders\"")
	case create.SyncLevel > SyncAll:
		return 0, fault.New(fault.Invalid, "sync level %d does not exist; use 0, 1 or 2", create.SyncLevel)
	case create.SegmentSize < MinSegmentSize || create.SegmentSize > MaxSegmentSize:
		return 0, fault.New(fault.Invalid, "a segment size of %d bytes is out of range; use 64KiB to 1GiB",
			create.SegmentSize)
	}
	if create.Unique {
		if err := c.checkUnique(create); err != nil {
			return 0, err
		}
	}
	exclusive := create.Exclusive || create.Source != nil || create.Aeron != nil
	if active := c.Active(create.Channel, create.Stream); active != nil && !exclusive {
		if err := active.CheckTakesMessages(); err != nil {
			return 0, err
		}
		if active.SyncLevel < create.SyncLevel {
			return 0, fault.New(fault.Conflict,
				"recording %d of %q is active at sync level %d; stop it to start one at level %d",
				active.ID, active.Channel, active.SyncLevel, create.SyncLevel)
		}
		return active.ID, nil
	}
	r := &Recording{
		ID: c.LastRecording + 1, Channel: create.Channel, Stream: create.Stream, Tag: create.Tag, Created: now,
		SyncLevel: create.SyncLevel, SegmentSize: create.SegmentSize, Start: create.Start, DeletedBelow: create.Start,
	}
	if create.Aeron != nil {
		entry, known, err := c.beginAeron(create)
		switch {
		case err != nil:
			return 0, err
		case known != nil:
			return known.ID, nil
		}
		r.Aeron = entry
	}
	if err := c.mayActivate(r, r.Channel, create.MaxActive); err != nil {
		return 0, err
	}
	c.LastRecording++
	if c.Format() >= Format2 {
		r.CreatedBy = c.Index
	}
	c.beginSpan(r, create.Start)
	c.draft(r)
	c.announce(EventStarted, r, r.Start, "")
	if create.Source != nil {
		return r.ID, c.replicate(r, *create.Source)
	}
	if create.Producer != "" {
		return r.ID, c.claim(r, create.Producer, nil)
	}
	return r.ID, nil
}

func (c *Catalog) checkUnique(create Create) error {
	counts := func(r *Recording) bool { return !create.InChannel || r.Channel == create.Channel }
	for r := range c.Recordings.find(term{kind: byClaim, name: create.Producer}, oldestFirst) {
		if counts(r) {
			return fault.New(fault.Conflict, "recording %d already has a producer named %q", r.ID, create.Producer)
		}
	}
	for r := range c.Recordings.With(HasReleasedNames) {
		if counts(r) && r.HasReleased(create.Producer) {
			return fault.New(fault.Conflict, "recording %d has had a producer named %q", r.ID, create.Producer)
		}
	}
	if create.Source == nil {
		return nil
	}
	if earlier := c.Recordings.NewestCopyOf(create.Source.Cluster, create.Source.Recording); earlier != nil {
		return changedMeanwhile(earlier) // the next try will find that copy
	}
	return nil
}

// mayActivate refuses to make a recording active under a channel's name.
func (c *Catalog) mayActivate(r *Recording, channel string, limit int) error {
	for active := range c.Recordings.find(streamTerm(byActiveStream, channel, r.Stream), newestFirst) {
		if err := r.checkBeside(active); err != nil {
			return err
		}
	}
	return c.checkRoomForActive(limit)
}

func (c *Catalog) checkRoomForActive(limit int) error {
	active := c.Recordings.Count(IsActive)
	if limit > 0 && active >= limit {
		return fault.New(fault.Limit, "%d recordings are active, which is the limit; stop one or raise max_recordings",
			active)
	}
	return nil
}

func (c *Catalog) mutateRecording(r *Recording, m Mutation) error {
	switch {
	case m.Stop != nil:
		return c.stop(r, *m.Stop, m.Note, m.Time)
	case m.Extend != nil:
		return c.extend(r, *m.Extend)
	case m.Truncate != nil:
		return c.truncate(r, *m.Truncate, m.Time)
	case m.Purge:
		return c.purge(r, m.Expired)
	case m.Detach != nil:
		return c.detach(r, *m.Detach)
	case m.DeleteDetached:
		c.noteColdStorage(r)
		c.deleteBelow(r, r.Start)
		c.shedDeleted(r)
		return nil
	case m.Claim != "":
		return c.claim(r, m.Claim, m.Spare)
	case m.ReleaseName != "":
		return c.releaseName(r, m.ReleaseName)
	case m.Rename != "":
		return c.rename(r, m.Rename)
	case m.Retain != nil:
		return retain(r, *m.Retain)
	case m.Hold != nil:
		return c.hold(r, *m.Hold, m.Authority)
	case m.Release != "":
		return release(r, m.Release, m.Authority)
	case m.Lease != nil:
		return c.lease(r, *m.Lease, m.Time)
	case m.Daily != nil:
		return schedule(r, *m.Daily)
	case m.NoteLoss != nil:
		c.noteLoss(r, *m.NoteLoss, m.Time)
		return nil
	case m.AcknowledgeLosses:
		acknowledgeLosses(r)
		return nil
	case m.Attach != nil:
		return c.attach(r, *m.Attach)
	case m.Migrate != nil:
		return c.migrate(r, *m.Migrate)
	case m.Replicate != nil:
		return c.replicate(r, *m.Replicate)
	case m.Note != nil:
		return c.noteReplication(r, *m.Note)
	}
	return errNoOperation
}

var errNoOperation = fault.New(fault.Invalid, "the mutation names no operation")

func (c *Catalog) stop(r *Recording, stop Stop, note *ReplicationNote, now batch.Time) error {
	if !c.Running(r) || r.LastSpan().ID != stop.Span || stop.At < r.Settled() {
		return fault.New(fault.Unavailable, "recording %d has changed since its stop position was taken; try again",
			r.ID)
	}
	r.Stopped = true
	r.Stop = stop.At
	r.StoppedAt = now
	if r.Aeron != nil {
		c.stopAeron(r, stop.Byte, now)
	}
	c.announce(EventStopped, r, r.Stop, "")
	if r.Aeron != nil {
		c.leaveSubscription(r)
	}
	switch {
	case !r.Replicating():
	case note == nil:
		return c.noteReplication(r, ReplicationNote{ID: r.Replication.ID, End: ReplicationStopped})
	case note.ID == r.Replication.ID:
		// With another id, the replication has been given new terms. It goes on, and will extend the recording.
		return c.noteReplication(r, *note)
	}
	return nil
}

func (c *Catalog) extend(r *Recording, extend Extend) error {
	if !r.Stopped {
		return fault.New(fault.Conflict, "recording %d is already active", r.ID)
	}
	if err := r.CheckNotRolled("extended"); err != nil {
		return err
	}
	otherSpan := extend.After != 0 && extend.After != r.LastSpan().ID
	if r.Stop != extend.From || otherSpan {
		return changedMeanwhile(r)
	}
	if extend.Replication == 0 {
		if err := r.CheckNotReplicating(); err != nil {
			return err
		}
		r.forgetSourceSpans()
	} else if !r.Replicating() || r.Replication.ID != extend.Replication {
		return changedMeanwhile(r)
	}
	if err := c.extendAeron(r, extend); err != nil {
		return err
	}
	if err := c.mayActivate(r, r.Channel, extend.MaxActive); err != nil {
		return err
	}
	c.beginSpan(r, r.Stop)
	if c.Format() >= Format2 {
		r.SealedAt = r.Stop // a standby may have left the last segment to its cold store
	}
	r.Stopped = false
	r.Stop = 0
	r.StoppedAt = 0
	c.announce(EventExtended, r, extend.From, "")
	return nil
}

func (c *Catalog) truncate(r *Recording, t Truncate, now batch.Time) error {
	at := t.At
	switch {
	case !r.Stopped:
		return fault.New(fault.Conflict, "recording %d is active; stop it before truncating it", r.ID)
	case r.Rolled() && !t.Lost:
		return r.CheckNotRolled("truncated")
	case t.PaddingOnly && at != r.Stop:
		return changedMeanwhile(r)
	case at < r.Start || at > r.Stop:
		return fault.New(fault.OutOfRange, "position %d is outside recording %d; use one from %d to %d",
			at, r.ID, r.Start, r.Stop).At(min(max(at, r.Start), r.Stop))
	}
	if err := r.checkCutIsLocal(at); err != nil {
		return err
	}
	cutsBytes := r.Aeron != nil && c.truncateAeron(r, t)
	if at == r.Stop && !cutsBytes {
		return nil
	}
	kind := EventLost
	if !t.Lost {
		if err := cmp.Or(r.checkUnheld(r.Stop), r.CheckNotReplicating()); err != nil {
			return err
		}
		kind = EventTruncated
	}
	c.announce(kind, r, at, "")
	if at == r.Stop {
		return nil // only Aeron's padding has gone
	}
	if r.Rolled() {
		c.breakChainAfter(r, Cut{Index: c.Index, SpanOffset: c.SpanOffset, Position: at, Time: now, Lost: true})
	}
	r.Spans = slices.DeleteFunc(slices.Clone(r.Spans), func(s Span) bool { return s.First > at })
	r.Stop = at
	c.noteCut(r, at, now, t.Lost)
	return nil
}

func (c *Catalog) purge(r *Recording, expired bool) error {
	if !r.Stopped {
		return fault.New(fault.Conflict, "recording %d is active; stop it before purging it", r.ID)
	}
	end := Unbounded
	if r.Rolled() {
		end = r.Stop // a hold further on keeps only later days
	}
	err := cmp.Or(c.CheckOldestDay(r, "be purged"), c.NewestDay(r).checkUnheld(end), r.CheckNotReplicating())
	if err != nil {
		return err
	}
	if expired && (c.NeededFrom(r) < end || r.Has(HasDetached)) {
		return changedMeanwhile(r)
	}
	c.leaveConsumers(r)
	c.unlinkOldest(r)
	if r.Aeron != nil {
		c.counted = r.allSegments()
	}
	c.announce(EventDeleted, r, r.Stop, "")
	delete(c.drafts, r.ID)
	c.Recordings.remove(r.ID)
	c.bury(r)
	return nil
}

func (c *Catalog) detach(r *Recording, d Detach) error {
	from, to := r.Start, d.To.Position
	if d.Delete && !d.Expire {
		c.noteColdStorage(r)
	}
	if to > from {
		if err := c.checkDetach(r, d); err != nil {
			return err
		}
		r.Start = to
		r.forgetPurgedColdPart()
		if d.Byte != nil && r.Aeron != nil {
			r.Aeron.raiseFloor(Mark{Position: to, Byte: *d.Byte})
		}
		if d.Newest != 0 {
			r.Gone = Gone{Start: to, Newest: max(d.Newest, r.Gone.Newest)}
		}
		if to > r.ProducersAt {
			r.Producers, r.ProducersAt = d.Producers, to
		}
	}
	switch {
	case d.Expire && to > from:
		c.expire(r, from)
	case d.Delete && !d.Expire:
		c.deleteBelow(r, to)
	case to > from:
		c.announce(EventDetached, r, to, "")
	}
	c.shedDeleted(r)
	return nil
}

// noteColdStorage comes before a recording's detached segments are deleted.
func (c *Catalog) noteColdStorage(r *Recording) {
	if c.Format() >= Format2 && r.DeletedBelow < r.Start {
		r.ColdBelow = max(r.ColdBelow, r.Start)
	}
}

func (c *Catalog) checkDetach(r *Recording, d Detach) error {
	to := d.To.Position
	if d.To.Span == 0 || r.CursorAt(to) != d.To {
		return fault.New(fault.Unavailable, "recording %d was cut meanwhile; try again", r.ID)
	}
	if err := r.CheckAllLocal("detach segments of"); err != nil && !d.Delete {
		return err
	}
	if r.Aeron != nil && d.Byte == nil && to > r.Aeron.Floor.Position {
		return changedMeanwhile(r) // it has been exposed since the leader looked
	}
	if err := cmp.Or(c.CheckOldestDay(r, "lose its front"), c.NewestDay(r).checkUnheld(to)); err != nil {
		return err
	}
	if d.Expire && c.NeededFrom(r) < to {
		return changedMeanwhile(r)
	}
	return nil
}

func (c *Catalog) deleteBelow(r *Recording, position batch.Position) {
	if position > r.DeletedBelow {
		r.DeletedBelow = position
		r.trimExpired()
		c.announce(EventSegmentsDeleted, r, r.DeletedBelow, "")
	}
}

func (c *Catalog) rename(r *Recording, channel string) error {
	if channel == r.Channel {
		return nil
	}
	if !r.Stopped {
		if err := c.mayActivate(r, channel, 0); err != nil {
			return err
		}
	}
	if err := c.renameConsumers(r, channel); err != nil {
		return err
	}
	c.leaveChannel(r)
	was := r.Channel
	r.Channel = channel
	c.renameEarlierDays(r)
	renamed := c.announce(EventRenamed, r, r.Start, "from "+was)
	if c.Format() >= Format2 {
		renamed.FormerChannel = was
	}
	return nil
}
