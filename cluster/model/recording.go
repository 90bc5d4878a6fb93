package model

import (
	"cmp"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

type (
	// Position is a message's number in its recording, from 0. Ranges are half-open.
	Position = batch.Position
	// Sequence is a message's number among its producer's, from 0.
	Sequence = batch.Sequence
	// Cursor is a position in one history of a recording. A reader that resumes from a cursor gets
	// an error if that history has since been truncated or lost.
	Cursor = catalog.Cursor
	// SpanID names one leader's stretch of a recording. Keep all of its 64 bits.
	SpanID = batch.SpanID
	// RecordingID numbers recordings from 1.
	RecordingID = catalog.RecordingID
	// StreamID tells apart recordings that share a channel. clusterctl uses 1 unless told otherwise.
	StreamID = catalog.StreamID
	// Range is the positions from First up to End.
	Range = catalog.Range
	// SyncLevel is 0 for the page cache, 1 for fdatasync and 2 for fsync, before each acknowledgement.
	SyncLevel = catalog.SyncLevel
)

// RecordingState is where a recording is in its life.
type RecordingState string

// The states of a recording.
const (
	RecordingActive  RecordingState = "active"
	RecordingStopped RecordingState = "stopped"
	RecordingBlocked RecordingState = "blocked"
)

// Recording describes one recording at one moment.
type Recording struct {
	ID      RecordingID    `json:"id"`
	Channel string         `json:"channel"`
	Stream  StreamID       `json:"stream"`
	State   RecordingState `json:"state"`
	Start   Position       `json:"start"`
	// End is the commit position, or the stop position.
	End         Position  `json:"end"`
	SyncLevel   SyncLevel `json:"sync_level"`
	SegmentSize int64     `json:"segment_size"`
	// Bytes is the size of the segments on the member that answered.
	Bytes   int64     `json:"bytes"`
	Created time.Time `json:"created"`
	Stopped time.Time `json:"stopped,omitzero"`
	// ProducerNames are the names that were claimed in it and not released, sorted.
	ProducerNames []string `json:"producer_names,omitempty"`
	// ReleasedNames counts the others, which it refuses.
	ReleasedNames int `json:"released_names,omitempty"`
	// Blocked says why a blocked recording is, and what to do.
	Blocked        string         `json:"blocked,omitempty"`
	PossibleLosses []PossibleLoss `json:"possible_losses,omitempty"`
	// LocalFrom is set if the messages from Start up to there are only in the cold store, from where they replay like
	// any other. ColdBytes is the size that their segments had, which Bytes leaves out.
	LocalFrom Position `json:"local_from,omitempty"`
	ColdBytes int64    `json:"cold_bytes,omitempty"`
	// DetachedFrom is below Start if segments are detached and not yet deleted.
	DetachedFrom Position `json:"detached_from"`
	// Detached lists their positions. Retention may have deleted others in between.
	Detached    []Range             `json:"detached,omitempty"`
	Leases      []Lease             `json:"leases,omitempty"`
	Retention   Retention           `json:"retention,omitzero"`
	Holds       map[string]Position `json:"holds,omitempty"`
	Replication *Replication        `json:"replication,omitempty"`
	// Aeron is set if Aeron clients can see the recording.
	Aeron *Aeron `json:"aeron,omitempty"`
	// Chain is the id of the first of the days that rolls have joined, which may have been purged. It is zero if
	// there has been no roll. Previous is zero on the oldest day that is left, and Next on the newest.
	Chain    RecordingID `json:"chain,omitempty"`
	Previous RecordingID `json:"previous,omitempty"`
	Next     RecordingID `json:"next,omitempty"`
	// Day numbers the days of a chain from 1.
	Day int `json:"day,omitempty"`
	// Daily is the chain's schedule. Like its limits, holds and leases, it is shown on the newest day.
	Daily *Daily `json:"daily,omitempty"`
}

// ChainID names the recording's chain for good, whether or not it has rolled yet.
func (r Recording) ChainID() RecordingID { return cmp.Or(r.Chain, r.ID) }

// Daily says when the leader rolls a channel each day.
type Daily struct {
	// At is a time of day such as 17:00, on the clocks of Zone, which is a name such as America/New_York.
	At   string `json:"at"`
	Zone string `json:"zone"`
	// Due is when the next roll is.
	Due time.Time `json:"due,omitzero"`
}

// PossibleLoss notes that acknowledged messages may have been lost from Position on, and that the
// recording went on from there regardless.
type PossibleLoss struct {
	Position Position  `json:"position"`
	Accepted time.Time `json:"accepted"`
	// The rest is for a loss that a member found after the recording had gone on. At least Count
	// messages were lost, and that member has them. The cluster is degraded until the loss is accepted.
	Count          uint64 `json:"count,omitempty"`
	SetAsideOn     string `json:"set_aside_on,omitempty"`
	Unacknowledged bool   `json:"unacknowledged,omitempty"`
	// Cause is set instead of Count if the recording stopped at Position because what its Aeron publisher sent next
	// could not be had or stored. That was never acknowledged, but it too degrades the cluster until it is accepted.
	Cause string `json:"cause,omitempty"`
}

// Retention limits a recording by size or by age. A zero field sets no limit. LocalBytes and LocalAge limit only
// what stays on the members, and are the members' default if zero.
type Retention = catalog.Retention

// Lease is what a replication has on its source. It keeps messages from retention, from Position on,
// until it lapses. It can be released by its name, like a hold.
type Lease struct {
	Name     string    `json:"name"`
	Position Position  `json:"position"`
	Lapses   time.Time `json:"lapses"`
}

// Segment is one file of a recording. Sealed segments are the same bytes on every member.
type Segment struct {
	First Position `json:"first"`
	End   Position `json:"end"`
	Bytes int64    `json:"bytes"`
	// Cold is set if only the cold store has it.
	Cold bool `json:"cold,omitempty"`
}

// Message is one committed message.
type Message struct {
	Position Position
	// Time is when the leader took it. It never goes back within a recording.
	Time time.Time
	// Producer is the producer's name, or 16 hexadecimal digits for one without.
	Producer string
	Sequence Sequence
	// Data lasts until the next call of the reader that returned it.
	Data []byte
}
