package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/producers"
)

// maxCutsBefore bounds what a chain remembers of the cuts in its purged days.
const maxCutsBefore = 64

// Roll ends a recording at a position that a majority has synced, and starts its successor there.
// The outcome's recording is the successor.
type Roll struct {
	Span batch.SpanID   `json:"span"`
	At   batch.Position `json:"at"`
	// Producers is the producer state as of At.
	Producers []byte `json:"producers,omitempty"`
	// Newest is the time of the day's last message, if it has one, and Bytes the size of its segments.
	Newest batch.Time `json:"newest,omitempty"`
	Bytes  int64      `json:"bytes,omitempty"`
	// Due is set if the schedule has asked for the roll, and is the time for which it did. NextDue comes with it.
	Due     batch.Time `json:"due,omitempty"`
	NextDue batch.Time `json:"next_due,omitempty"`
	// Source is set if the recording is a running copy, whose source has rolled at At.
	Source *SourceDay `json:"source,omitempty"`
}

// Daily has the leader roll a chain each day. The zero value is no schedule.
type Daily struct {
	// At is a time of day such as 17:00, on the clocks of Zone, which is a name such as America/New_York.
	At   string `json:"at,omitempty"`
	Zone string `json:"zone,omitempty"`
	// Due is when the next roll is. The roll itself moves it on, so that no leader can repeat or miss one.
	Due batch.Time `json:"due,omitempty"`
}

// CheckRollable returns why a recording cannot roll, or nil if it can.
func (r *Recording) CheckRollable() error {
	if r.Stopped && !r.Rolled() {
		return fault.New(fault.Stopped, "recording %d is stopped, and only an active one can roll; extend it first", r.ID)
	}
	return cmp.Or(r.CheckNotRolled("rolled again"), r.checkWritersCanFollow())
}

func (r *Recording) checkWritersCanFollow() error {
	switch {
	case r.Aeron != nil && r.Aeron.Exposed:
		return fault.New(fault.Conflict,
			"recording %d is exposed to Aeron clients, whose replays know one recording id and would end at a roll; "+
				"bound it with retain instead, or stop it and start a new one", r.ID)
	case r.Aeron != nil:
		return fault.New(fault.Conflict,
			"recording %d is written by Aeron clients, which know it by its id and cannot follow a roll; "+
				"bound it with retain instead, or have the publisher begin a new session", r.ID)
	case r.Replicating():
		return fault.New(fault.Conflict,
			"recording %d is a running copy from cluster %s, and must stay like its source; roll the source, "+
				"or stop the replication first", r.ID, r.Replication.Cluster)
	}
	return nil
}

// CheckNotRolled refuses to do something to a day that has ended. done completes "it cannot be".
func (r *Recording) CheckNotRolled(done string) error {
	if !r.Rolled() {
		return nil
	}
	return fault.New(fault.Conflict,
		"recording %d has rolled into recording %d at position %d, so it cannot be %s; "+
			"name its channel %q to reach the newest day", r.ID, r.Next, r.Stop, done, r.Channel)
}

// CheckOldestDay refuses what would leave a hole in a chain, or make two days overlap. do completes "it cannot".
func (c *Catalog) CheckOldestDay(r *Recording, do string) error {
	if r.Previous == 0 {
		return nil
	}
	return fault.New(fault.Conflict,
		"recording %d cannot %s while channel %q has earlier days, since a chain has no holes; "+
			"begin with the oldest, recording %d", r.ID, do, r.Channel, c.OldestDay(r).ID)
}

func (c *Catalog) roll(r *Recording, roll Roll, now batch.Time) (RecordingID, error) {
	check := r.CheckRollable
	if roll.Source != nil {
		check = r.CheckCanRollWithSource
	}
	if err := check(); err != nil {
		return 0, err
	}
	if !c.Running(r) || r.LastSpan().ID != roll.Span || roll.At < r.Settled() {
		return 0, changedMeanwhile(r)
	}
	table, err := producers.Decode(roll.Producers)
	if err != nil {
		return 0, fault.New(fault.Invalid, "the roll of recording %d has a %v", r.ID, err)
	}
	c.LastRecording++
	r.Chain, r.Next = r.ChainID(), c.LastRecording
	r.Stopped, r.Stop, r.StoppedAt = true, roll.At, now

	next := r.successor(roll, now)
	next.CreatedBy = c.Index
	c.beginSpan(next, roll.At)
	c.draft(next)
	r.keepOnlyOwnProducers(&table)

	c.announce(EventRolled, r, r.Stop, fmt.Sprintf("into recording %d", next.ID))
	c.announce(EventStarted, next, next.Start, fmt.Sprintf("after recording %d", r.ID))
	return next.ID, nil
}

// successor returns what a day that has just ended would be if all its messages were purged, less the span that
// is to follow. So positions, cursors and resends mean in the successor what they meant before.
func (r *Recording) successor(roll Roll, now batch.Time) *Recording {
	next := &Recording{
		ID: r.Next, Chain: r.Chain, Previous: r.ID, Created: now,
		Channel: r.Channel, Stream: r.Stream, Tag: r.Tag, SyncLevel: r.SyncLevel, SegmentSize: r.SegmentSize,
		DeletedBelow: roll.At, Start: roll.At,
		Producers: roll.Producers, ProducersAt: roll.At, Claims: r.Claims,
		DaysBefore: r.DaysBefore + 1, BytesBefore: r.BytesBefore + roll.Bytes,
	}
	if newest := max(roll.Newest, r.Gone.Newest); newest != 0 {
		next.Gone = Gone{Start: roll.At, Newest: newest}
	}
	if before := r.spanBefore(roll.At); before.ID != 0 {
		next.Spans = []Span{before}
		next.FrontForgotten = r.FrontForgotten || before.First > r.Spans[0].First
	}
	next.takeChannelFrom(r)
	next.takeReplicationFrom(r, roll.Source)
	if roll.Due != 0 && roll.Due == next.Daily.Due { // otherwise the schedule has just been changed
		next.Daily.Due = roll.NextDue
	}
	return next
}

// takeChannelFrom moves what belongs to the channel, and only its newest day has.
func (r *Recording) takeChannelFrom(day *Recording) {
	r.Retention, day.Retention = day.Retention, Retention{}
	r.Holds, day.Holds = day.Holds, nil
	r.AdminHolds, day.AdminHolds = day.AdminHolds, nil
	r.Leases, day.Leases = day.Leases, nil
	r.Released, day.Released = day.Released, Released{}
	r.Daily, day.Daily = day.Daily, Daily{}
}

// keepOnlyOwnProducers leaves a day that has ended with the names that wrote in it, which its readers need.
// Otherwise every day would pay for every name that the channel has. atEnd is the producer state at the roll.
func (r *Recording) keepOnlyOwnProducers(atEnd *producers.Table) {
	wrote := func(id batch.ProducerID) bool {
		end, _ := atEnd.End(id)
		return end > r.DeletedBelow
	}
	r.Claims = maps.Clone(r.Claims)
	maps.DeleteFunc(r.Claims, func(_ string, claim Claim) bool { return !wrote(claim.Producer) })
	if len(r.Claims) == 0 {
		r.Claims = nil
	}
	atStart, _ := producers.Decode(r.Producers) // no log opens with a malformed one
	atStart.KeepNumbers(wrote)
	r.Producers = atStart.Append(nil)
}

// concernsChannel reports whether a mutation is about what a chain's newest day keeps for all of them.
func (m Mutation) concernsChannel() bool {
	if m.Replicate != nil {
		return m.Replicate.Chain != 0
	}
	return m.Claim != "" || m.ReleaseName != "" || m.Hold != nil || m.Release != "" || m.Lease != nil ||
		m.Rename != "" || m.Daily != nil
}

// SubjectOf returns the recording that a mutation changes. A roll may have come since the mutation was made.
func (c *Catalog) SubjectOf(m Mutation) RecordingID {
	if !m.concernsChannel() {
		return m.Recording
	}
	newest, err := c.CarriedOn(m.Recording, 0)
	if err != nil {
		return m.Recording
	}
	return newest.ID
}

func schedule(r *Recording, daily Daily) error {
	switch {
	case daily == Daily{}:
		r.Daily = daily
		return nil
	case daily.At == r.Daily.At && daily.Zone == r.Daily.Zone:
		return nil // a roll that is due stays due
	}
	r.Daily = daily
	return r.checkWritersCanFollow()
}

// renameEarlierDays gives the days before a chain's newest the name that it has got.
func (c *Catalog) renameEarlierDays(newest *Recording) {
	for day := newest; day.Previous != 0; {
		day, _ = c.edit(day.Previous)
		day.Channel = newest.Channel
	}
}

// unlinkOldest is for a chain's oldest day, which is being purged.
func (c *Catalog) unlinkOldest(r *Recording) {
	if !r.Rolled() {
		return
	}
	next, _ := c.edit(r.Next)
	next.Previous = 0
	cuts := slices.Concat(r.CutsBefore, r.Cuts)
	next.CutsBefore = cuts[max(len(cuts)-maxCutsBefore, 0):]
}

// checkOutsideChains refuses a migration from or into a day, whose neighbours it would overlap or part from.
func checkOutsideChains(recordings ...*Recording) error {
	for _, r := range recordings {
		if r.Chain != 0 {
			return fault.New(fault.Conflict,
				"recording %d is a day of channel %q, and days cannot migrate; the channel's name reads them as one",
				r.ID, r.Channel)
		}
	}
	return nil
}
