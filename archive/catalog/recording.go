package catalog

import (
	"cmp"
	"math"
	"sort"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

type (
	// RecordingID numbers recordings from 1.
	RecordingID uint64
	// StreamID tells apart recordings that share a channel.
	StreamID int32
	// SyncLevel says how far a message has gone before a member acknowledges it.
	SyncLevel uint8
)

// The sync levels.
const (
	SyncNone SyncLevel = iota // the page cache
	SyncData                  // fdatasync
	SyncAll                   // fsync
)

// Unbounded is the end of a span that is still being written.
const Unbounded batch.Position = math.MaxUint64

// Recording is one ordered stream of messages.
type Recording struct {
	ID          RecordingID `json:"id"`
	Channel     string      `json:"channel"`
	Stream      StreamID    `json:"stream"`
	SyncLevel   SyncLevel   `json:"sync_level"`
	SegmentSize int64       `json:"segment_size"`
	Tag         batch.Tag   `json:"tag"`
	Created     batch.Time  `json:"created"`

	// DeletedBelow <= Start <= Stop. Segments between the first two are detached.
	DeletedBelow batch.Position `json:"deleted_below,omitempty"`
	Start        batch.Position `json:"start"`
	Stopped      bool           `json:"stopped,omitempty"`
	Stop         batch.Position `json:"stop,omitempty"`
	StoppedAt    batch.Time     `json:"stopped_at,omitempty"`

	// Spans is never empty. It is in order of position, and only its last may hold no message.
	Spans []Span `json:"spans"`
	Cuts  []Cut  `json:"cuts,omitempty"`

	// Producers is the encoded producer state as of ProducersAt. It outlives the purged segments
	// that it was built from, and reaches members that never had them.
	Producers   []byte           `json:"producers,omitempty"`
	ProducersAt batch.Position   `json:"producers_at,omitempty"`
	Claims      map[string]Claim `json:"claims,omitempty"`

	Retention   Retention                 `json:"retention,omitzero"`
	Holds       map[string]batch.Position `json:"holds,omitempty"`
	Moves       []Move                    `json:"moves,omitempty"`
	Replication *Replication              `json:"replication,omitempty"`

	// Format 2 adds the rest. CreatedBy is the entry that started the recording.
	CreatedBy Index `json:"created_by,omitempty"`
	// Expired is what retention has deleted above detached segments, in order.
	Expired []Range `json:"expired,omitempty"`
	Gone    Gone    `json:"gone,omitzero"`
	// AdminHolds names the holds that only an admin may move or release.
	AdminHolds []string `json:"admin_holds,omitempty"`
	Leases     []Lease  `json:"leases,omitempty"`
	Losses     []Loss   `json:"losses,omitempty"`
	Released   Released `json:"released,omitzero"`
	// ColdBelow is the end of the last segments that were detached and then deleted. An operator may have kept them.
	ColdBelow batch.Position `json:"cold_below,omitempty"`
	// FrontForgotten is set if there were spans before the first of Spans.
	FrontForgotten bool `json:"front_forgotten,omitempty"`
	// LocalFrom is where the members' files begin, if that is after Start, and otherwise 0. See LocalStart.
	LocalFrom batch.Position `json:"local_from,omitempty"`
	// ColdBytes is the size that the segments before LocalFrom had, and ColdNewest the time of their last message.
	ColdBytes  int64      `json:"cold_bytes,omitempty"`
	ColdNewest batch.Time `json:"cold_newest,omitempty"`
	// SealedAt is a position at which a batch must begin a segment, whichever site stamps it. See MayEndSegment.
	SealedAt batch.Position `json:"sealed_at,omitempty"`
	// Aeron is set if Aeron clients can see the recording.
	Aeron *Aeron `json:"aeron,omitempty"`
	Cold  Cold   `json:"cold,omitzero"`

	// Chain is the id of the first of the days that rolls have joined, or zero if there has been no roll.
	// Previous is zero on the oldest day that is left, and Next on the newest.
	Chain    RecordingID `json:"chain,omitempty"`
	Previous RecordingID `json:"previous,omitempty"`
	Next     RecordingID `json:"next,omitempty"`
	// DaysBefore counts the earlier days, purged ones too.
	DaysBefore int `json:"days_before,omitempty"`
	// BytesBefore is the sum of the sizes that all earlier days had when they ended, purged ones too.
	BytesBefore int64 `json:"bytes_before,omitempty"`
	// CutsBefore has the latest cuts of the purged days. Only the oldest day has it.
	CutsBefore []Cut `json:"cuts_before,omitempty"`
	Daily      Daily `json:"daily,omitzero"`

	// Only a standby has these.
	Relay   *Relay  `json:"relay,omitempty"`
	Delayed Delayed `json:"delayed,omitzero"`
}

// FirstEntry is the catalog entry that a member must have applied to know of the recording.
func (r *Recording) FirstEntry() Index { return cmp.Or(r.CreatedBy, Index(r.Spans[0].ID)) }

// Span is a stretch of a recording written in one epoch without a stop.
type Span struct {
	ID    batch.SpanID   `json:"id"`
	Tag   batch.Tag      `json:"tag"`
	First batch.Position `json:"first"`
	Epoch Index          `json:"epoch"`
	// Stamped is the id that the batches carry, if they were migrated from another recording.
	Stamped batch.SpanID `json:"stamped,omitempty"`
	// Leader and Voters are kept for the last span alone, since only its tail is ever in doubt.
	Leader MemberID   `json:"leader,omitempty"`
	Voters []MemberID `json:"voters,omitempty"`
	// Fold is set if the span stands for earlier ones too, whose segments are deleted. Format 2 adds it.
	Fold Fold `json:"fold,omitzero"`
}

// Cut notes that committed history was, or may have been, dropped from Position on.
type Cut struct {
	Index    Index          `json:"index"`
	Position batch.Position `json:"position"`
	Time     batch.Time     `json:"time"`
	Lost     bool           `json:"lost,omitempty"` // given up after a power loss, rather than truncated
	// Kept means that members set aside all that it drops, and never delete that.
	Kept bool `json:"kept,omitempty"`
	// Recopy marks a cut that a standby made only to copy those positions again. It explains what members find in
	// their files, and says nothing of the history.
	Recopy bool `json:"recopy,omitempty"`
	// SpanOffset is the catalog's at that entry, which places the cut among the spans.
	SpanOffset batch.SpanID `json:"span_offset,omitempty"`
}

// place is above the ids of all the spans that began before the cut.
func (c Cut) place() batch.SpanID { return batch.SpanID(c.Index) + c.SpanOffset }

// isSince reports whether the cut was made in the history after a span began.
func (c Cut) isSince(span batch.SpanID) bool { return c.place() > span && !c.Recopy }

// IsLoss reports whether acknowledged messages may have been given up here.
func (c Cut) IsLoss() bool { return c.Lost && !c.Recopy }

// LastSpan is the span being written, or the last one that was. On a standby that is the Relay's.
func (r *Recording) LastSpan() Span {
	if r.Relay != nil {
		return r.Relay.Span
	}
	return r.Spans[len(r.Spans)-1]
}

// bound is where the last of the spans ends, or Unbounded.
func (r *Recording) bound() batch.Position {
	switch {
	case r.Stopped:
		return r.Stop
	case r.Relay != nil:
		return r.Relay.Until
	}
	return Unbounded
}

// SpanAt returns the span that owns a position, and where it ends. The zero Span owns positions
// that belong to none.
func (r *Recording) SpanAt(position batch.Position) (span Span, end batch.Position) {
	after := r.spansUpTo(position)
	switch {
	case after == 0, position >= r.bound():
		return Span{}, position
	case after < len(r.Spans):
		return r.Spans[after-1], r.Spans[after].First
	}
	return r.Spans[after-1], r.bound()
}

// spansUpTo counts the spans that begin at or before a position.
func (r *Recording) spansUpTo(position batch.Position) int {
	return sort.Search(len(r.Spans), func(i int) bool { return r.Spans[i].First > position })
}

// Owns reports whether the catalog gives a batch's first position to the span that the batch
// names, and where the batch then ends: a truncation may have clipped it.
func (r *Recording) Owns(h batch.Header) (end batch.Position, ok bool) {
	span, spanEnd := r.SpanAt(h.First)
	return min(h.End(), spanEnd), span.ID != 0 && span.covers(h.Span) && span.Tag == h.Tag
}

// Settled is the position below which the catalog alone proves every message committed.
func (r *Recording) Settled() batch.Position {
	if r.Stopped {
		return r.Stop
	}
	return max(r.LastSpan().First, r.LocalStart())
}

// Err is the error for a reader or producer that the cut has overtaken.
func (c Cut) Err(id RecordingID) error {
	if c.Lost {
		return fault.New(fault.Lost,
			"messages of recording %d from position %d on were given up as lost; go on from there",
			id, c.Position).At(c.Position)
	}
	return fault.New(fault.Truncated, "recording %d was truncated at position %d; go on from there",
		id, c.Position).At(c.Position)
}

// CheckTag refuses a reader or producer that knew another recording by this id. A zero tag passes.
func (r *Recording) CheckTag(tag batch.Tag) error {
	if tag != 0 && tag != r.Tag {
		return ErrUndone(r.ID)
	}
	return nil
}

// ErrStartsLater is for a reader at a position that has been purged.
func (r *Recording) ErrStartsLater(position batch.Position) error {
	return fault.New(fault.Purged, "position %d is out of range: recording %d now starts at %d; go on from there",
		position, r.ID, r.Start).At(r.Start)
}

// ErrUndone is for a reader or producer from a history of which the cluster has no memory.
func ErrUndone(id RecordingID) error {
	return fault.New(fault.Lost,
		"the cluster has gone back, as to a backup, and has lost what recording %d was; start again",
		id).At(0).Because(ReasonUnheardOf)
}
