// Package catalog describes which recordings exist and who may write them. It is pure: a Catalog
// is a value that never changes, and Apply derives the next one.
//
// Everything here is state rather than events, so a catalog alone tells a member what its files
// should be, however long it was away.
//
// Later releases keep the names that packages archive and cluster/client use, such as RecordingID,
// SyncLevel and Cursor, with their constants. The rest carries no promise: any release may change it.
package catalog

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Catalog is the state after one entry of the log. Treat it and all that it points to as read-only.
type Catalog struct {
	Head
	Recordings Recordings    `json:"recordings,omitzero"`
	Outcomes   Outcomes      `json:"outcomes,omitzero"`
	Events     Table[*Event] `json:"events,omitzero"` // the most recent
	Tombstones Tombstones    `json:"tombstones,omitzero"`
	Objects    Objects       `json:"objects,omitzero"`
	Consumers  Consumers     `json:"consumers,omitzero"`

	// drafts holds the recordings that the mutation under way may change. It is nil in a finished catalog.
	drafts map[RecordingID]*Recording
	// counted is the Count of that mutation's outcome. It is zero in a finished catalog.
	counted int64
}

// Head is the part of the catalog that is not about one recording.
type Head struct {
	Index         Index       `json:"index"`
	Epoch         Epoch       `json:"epoch"`
	LastRecording RecordingID `json:"last_recording"`
	Change        *Change     `json:"change,omitempty"`
	LastEvent     EventNumber `json:"last_event,omitempty"`
	Deliveries    []Delivery  `json:"deliveries,omitempty"` // oldest first

	// RaisedTo is zero in format 1, which has none of the fields from here on.
	RaisedTo Format `json:"format,omitempty"`
	// SpanOffset is added to an entry's index to make the id of a span that it begins. It jumps at
	// random with each epoch, so two histories that grow from one backup share no new span id.
	SpanOffset   batch.SpanID           `json:"span_offset,omitempty"`
	Members      map[MemberID]Enrolment `json:"members,omitempty"`
	Revoked      []Revocation           `json:"revoked,omitempty"`
	Replacements []Replacement          `json:"replacements,omitempty"` // the most recent, oldest first
	// LostEntriesOn lists members that have committed entries which the cluster has gone on without,
	// until an operator has acknowledged that.
	LostEntriesOn []MemberID `json:"lost_entries_on,omitempty"`
	Preferred     Preference `json:"preferred,omitzero"`
	// Subscriptions are Aeron's recording subscriptions, oldest first.
	Subscriptions []Subscription `json:"subscriptions,omitempty"`
	ColdStore     ColdStore      `json:"cold_store,omitzero"`
	LastObject    ObjectNumber   `json:"last_object,omitempty"`
	// Undone has the ids that were skipped or dropped when the cluster was restored from a backup.
	Undone []IDRange `json:"undone,omitempty"`
	Site   Site      `json:"site,omitzero"`
	// IndexOffset is how far Index is ahead of the log's. A standby raises it to stay above its source.
	IndexOffset Index `json:"index_offset,omitempty"`
}

// LogIndex is the place in the log of the newest entry that the catalog reflects.
func (h *Head) LogIndex() Index { return h.Index - h.IndexOffset }

// raiseIndex gives the entry that is being applied an index of at least so much.
func (h *Head) raiseIndex(least Index) {
	if h.Index < least {
		h.IndexOffset += least - h.Index
		h.Index = least
	}
}

// NewestSpan is the id that a span gets from the newest entry. No span in the catalog has a higher one.
func (h *Head) NewestSpan() batch.SpanID { return batch.SpanID(h.Index) + h.SpanOffset }

// Epoch is one leader with one set of voters.
type Epoch struct {
	Number Index      `json:"number"`
	Leader MemberID   `json:"leader"`
	Voters []MemberID `json:"voters"`
	Opened batch.Time `json:"opened"`
}

// Change is a membership change under way. Either side may be empty.
type Change struct {
	Add     MemberID `json:"add,omitempty"`
	Address string   `json:"address,omitempty"`
	Remove  MemberID `json:"remove,omitempty"`
}

// Recording returns the recording with that id, or a fault.NotFound error.
func (c *Catalog) Recording(id RecordingID) (*Recording, error) {
	if r := c.Recordings.Get(id); r != nil {
		return r, nil
	}
	if c.Deleted(id) {
		return nil, fault.New(fault.NotFound, "recording %d was purged", id)
	}
	return nil, fault.New(fault.NotFound, "there is no recording %d; list the recordings to see their ids", id)
}

// Deleted reports whether the recording once existed and was purged. Ids are never used twice.
func (c *Catalog) Deleted(id RecordingID) bool {
	return id != 0 && id <= c.LastRecording && !c.Recordings.Contains(id) && !c.IsUndone(id)
}

// Active returns the active recording of a channel and stream, or nil. Each Aeron publisher has one of its
// own, and then it returns the newest.
func (c *Catalog) Active(channel string, stream StreamID) *Recording {
	return first(c.Recordings.find(streamTerm(byActiveStream, channel, stream), newestFirst))
}

// Running reports whether r is active in a span of the newest epoch. Only then may live data be
// appended to it or acknowledged: this is the fence.
func (c *Catalog) Running(r *Recording) bool {
	return !r.Stopped && r.LastSpan().Epoch == c.Epoch.Number
}
