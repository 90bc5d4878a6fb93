package catalog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"iter"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/producers"
)

// UpdateBytes is about the most that one Update, or the steps of one Copy, should hold.
const UpdateBytes = 256 << 10

// Update is some of the difference between two catalogs, in all that a source shares with its standbys.
type Update struct {
	Head       SharedHead          `json:"head"`
	Recordings Changes[*Recording] `json:"recordings,omitzero"`
	Consumers  Changes[*Consumer]  `json:"consumers,omitzero"`
	Tombstones Changes[*Tombstone] `json:"tombstones,omitzero"`
	Outcomes   Changes[*Outcome]   `json:"outcomes,omitzero"`
	Events     Changes[*Event]     `json:"events,omitzero"`
}

// SharedHead is what a standby needs of its source's Head.
type SharedHead struct {
	Index         Index        `json:"index"`
	SpanOffset    batch.SpanID `json:"span_offset,omitempty"`
	LastRecording RecordingID  `json:"last_recording,omitempty"`
	LastEvent     EventNumber  `json:"last_event,omitempty"`
	Undone        []IDRange    `json:"undone,omitempty"`
	Revoked       []Revocation `json:"revoked,omitempty"`
	Site          Standing     `json:"site,omitzero"`
	Standbys      []Standby    `json:"standbys,omitempty"`
}

// Changes is the rows of one kind that are new or changed, and the keys of those that are gone.
type Changes[R Row] struct {
	Put  []R      `json:"put,omitempty"`
	Gone []uint64 `json:"gone,omitempty"`
}

// SharedHead returns the part of the head that standbys get.
func (h *Head) SharedHead() SharedHead {
	return SharedHead{
		Index: h.Index, SpanOffset: h.SpanOffset, LastRecording: h.LastRecording, LastEvent: h.LastEvent,
		Undone: h.Undone, Revoked: h.Revoked, Site: h.Site.Standing, Standbys: h.Site.Standbys,
	}
}

// shared returns a recording without what concerns only this cluster's members and clients. A nil one stays nil.
func (r *Recording) shared() *Recording {
	if r == nil {
		return nil
	}
	own := *r
	own.LocalFrom, own.ColdBytes, own.ColdNewest, own.Cold = 0, 0, 0, Cold{}
	own.Leases, own.Moves, own.Relay, own.Delayed = nil, nil, nil, Delayed{}
	own.Spans = slices.Clone(r.Spans)
	for i := range own.Spans {
		span := &own.Spans[i]
		span.Epoch, span.Leader, span.Voters = 0, "", nil
	}
	if r.Aeron != nil {
		own.Aeron = new(*r.Aeron)
		own.Aeron.Subscription, own.Aeron.Asker, own.Aeron.Copier, own.Aeron.Ending = 0, Asker{}, Copier{}, nil
	}
	return &own
}

func (e *Event) shared() *Event {
	if e == nil || e.Aeron == nil {
		return e
	}
	own := *e
	own.Aeron = nil
	return &own
}

// UpdatesSince yields what turns a standby's picture of an earlier catalog into one of c. There is at least one.
func (c *Catalog) UpdatesSince(was *Catalog) iter.Seq[Update] {
	return func(yield func(Update) bool) {
		u := updater{head: c.SharedHead(), yield: yield}
		before := func(key uint64) *Recording { return was.Recordings.Get(RecordingID(key)).shared() }
		after := func(key uint64) *Recording { return c.Recordings.Get(RecordingID(key)).shared() }
		addChanges(&u, &u.next.Recordings, differingNumbers[uint64](was.Recordings.rows, c.Recordings.rows), before, after)
		c.addOtherTables(&u, was, was)
		u.flush()
	}
}

// OtherTablesFor yields what gives a standby's catalog the rows, other than recordings, of its source's c. It looks
// only at those that have changed since an earlier state of c, which the first time is the standby's catalog itself.
func (c *Catalog) OtherTablesFor(standby, since *Catalog) iter.Seq[Update] {
	return func(yield func(Update) bool) {
		u := updater{head: c.SharedHead(), yield: yield}
		c.addOtherTables(&u, standby, since)
		if u.bytes > 0 {
			u.flush()
		}
	}
}

func (c *Catalog) addOtherTables(u *updater, was, since *Catalog) {
	addChanges(u, &u.next.Consumers, ChangedRows(&since.Consumers.Table, &c.Consumers.Table),
		was.Consumers.Get, c.Consumers.Get)
	addChanges(u, &u.next.Tombstones, ChangedRows(&since.Tombstones.Table, &c.Tombstones.Table),
		was.Tombstones.Get, c.Tombstones.Get)
	// Each catalog forgets its oldest outcomes by itself, and a standby has some of its own.
	outcome := func(key uint64) *Outcome { return cmp.Or(c.Outcomes.Get(key), was.Outcomes.Get(key)) }
	addChanges(u, &u.next.Outcomes, ChangedRows(&since.Outcomes.Table, &c.Outcomes.Table), was.Outcomes.Get, outcome)
	addChanges(u, &u.next.Events, ChangedRows(&since.Events, &c.Events),
		func(key uint64) *Event { return was.Events.Get(key).shared() },
		func(key uint64) *Event { return c.Events.Get(key).shared() })
}

// updater cuts a difference into updates.
type updater struct {
	head    SharedHead
	yield   func(Update) bool
	next    Update
	bytes   int
	stopped bool
}

func (u *updater) flush() {
	u.next.Head = u.head
	u.stopped = u.stopped || !u.yield(u.next)
	u.next, u.bytes = Update{}, 0
}

func addChanges[R Row](u *updater, to *Changes[R], keys iter.Seq[uint64], before, after func(uint64) R) {
	const bytesOfKey = 16
	for key := range keys {
		if u.bytes >= UpdateBytes {
			u.flush()
		}
		if u.stopped {
			return
		}
		row := after(key)
		encoded := marshal(row)
		switch {
		case bytes.Equal(encoded, marshal(before(key))):
		case row == nil:
			to.Gone = append(to.Gone, key)
			u.bytes += bytesOfKey
		default:
			to.Put = append(to.Put, row)
			u.bytes += len(encoded)
		}
	}
}

// Updated returns a standby's picture of its source's catalog after an update.
func (c *Catalog) Updated(u Update) *Catalog {
	next := *c
	next.Head = Head{
		Index: u.Head.Index, SpanOffset: u.Head.SpanOffset, LastRecording: u.Head.LastRecording,
		LastEvent: u.Head.LastEvent, Undone: u.Head.Undone, Revoked: u.Head.Revoked,
		Site: Site{Standing: u.Head.Site, Standbys: u.Head.Standbys}, RaisedTo: Format2,
	}
	for _, key := range u.Recordings.Gone {
		if next.Recordings.Contains(RecordingID(key)) {
			next.Recordings.remove(RecordingID(key))
		}
	}
	for _, r := range u.Recordings.Put {
		next.Recordings.Put(r)
	}
	next.updateOtherTables(u)
	return &next
}

func (c *Catalog) updateOtherTables(u Update) {
	applyChanges(u.Consumers, c.Consumers.Get, c.Consumers.Remove, c.Consumers.Put)
	applyChanges(u.Tombstones, c.Tombstones.Get, c.Tombstones.drop, c.Tombstones.add)
	applyChanges(u.Outcomes, c.Outcomes.Get, c.Outcomes.forget, c.Outcomes.remember)
	applyChanges(u.Events, c.Events.Get,
		func(e *Event) { removeRow(&c.Events, e) },
		func(e *Event) { putRow(&c.Events, e) })
}

// applyChanges removes before it adds, since one row may take another's place in an index.
func applyChanges[R Row](changes Changes[R], get func(uint64) R, remove, add func(R)) {
	outdated := slices.Clone(changes.Gone)
	for _, row := range changes.Put {
		outdated = append(outdated, row.Key())
	}
	for _, key := range outdated {
		if old := get(key); old != nil {
			remove(old)
		}
	}
	for _, row := range changes.Put {
		add(row)
	}
}

// Encode returns the update as a source sends it.
func (u Update) Encode() []byte { return marshal(&u) }

// DecodeUpdate reads what Update.Encode wrote. It refuses a row that a catalog could not hold, since that would
// stop every member of the standby.
func DecodeUpdate(data []byte) (u Update, err error) {
	const what = "source's catalog"
	if !json.Valid(data) {
		return u, errDamaged(what)
	}
	if err := decodeStrictly(what, data, &u); err != nil {
		return u, err
	}
	sound := u.Recordings.areOrdered() && u.Consumers.areOrdered() && u.Tombstones.areOrdered() &&
		u.Outcomes.areOrdered() && u.Events.areOrdered()
	if !sound {
		return u, errDamaged(what)
	}
	for _, r := range u.Recordings.Put {
		if !r.isWellFormed() {
			return u, fault.New(fault.Damaged, "the source's entry of recording %d is malformed", r.ID)
		}
	}
	return u, nil
}

func (c Changes[R]) areOrdered() bool {
	var last uint64
	for _, row := range c.Put {
		if row == nil || row.Key() <= last {
			return false
		}
		last = row.Key()
	}
	return true
}

func (r *Recording) isWellFormed() bool {
	byFirst := func(a, b Span) int { return cmp.Compare(a.First, b.First) }
	hasSpans := len(r.Spans) > 0 && r.Spans[0].First <= r.Start && slices.IsSortedFunc(r.Spans, byFirst)
	inOrder := r.DeletedBelow <= r.Start && (!r.Stopped || r.Start <= r.Stop)
	linked := r.Previous < r.ID && (!r.Rolled() || r.Next > r.ID && r.Stopped && r.Chain != 0)
	hasSettings := r.SyncLevel <= SyncAll && MinSegmentSize <= r.SegmentSize && r.SegmentSize <= MaxSegmentSize
	hasGeometry := r.Aeron == nil || r.Aeron.Geometry.Check() == nil && r.Aeron.SegmentLength > 0
	_, badTable := producers.Decode(r.Producers)
	return hasSpans && inOrder && linked && hasSettings && hasGeometry && badTable == nil && r.Relay == nil
}
