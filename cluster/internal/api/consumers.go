package api

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// The paths for consumers.
const (
	ConsumersPath      = "/v1/consumers"
	OpenConsumerPath   = ConsumersPath + "/open"
	CommitConsumerPath = ConsumersPath + "/commit"
	SetConsumerPath    = ConsumersPath + "/set"
	HoldConsumerPath   = ConsumersPath + "/hold"
	DeleteConsumerPath = ConsumersPath + "/delete"
)

// ConsumerBeat is how often a process that does not commit asks whether it still has its consumer. One that commits
// each second never has to.
const ConsumerBeat = 1500 * time.Millisecond

// OnConsumer names a consumer, and its channel either by name or by the id of any of its days.
type OnConsumer struct {
	Once
	Name      string              `json:"name"`
	Channel   string              `json:"channel,omitempty"`
	Recording catalog.RecordingID `json:"recording,omitempty"`
	Stream    *catalog.StreamID   `json:"stream,omitempty"`
	// Unambiguous is as in ReplayQuery.
	Unambiguous bool `json:"unambiguous,omitempty"`
}

// Query asks for the recording that the request names.
func (o OnConsumer) Query() ReplayQuery {
	return ReplayQuery{
		Channel: o.Channel, Recording: o.Recording, Stream: o.Stream, Unambiguous: o.Unambiguous, AllDays: true,
	}
}

// Place is a cursor that may be absent, written as in a replay's NDJSON.
type Place struct {
	Position *batch.Position `json:"position,omitempty"`
	Span     batch.SpanID    `json:"span,omitempty,string"`
}

// PlaceOf takes nil for no cursor.
func PlaceOf(cursor *catalog.Cursor) Place {
	if cursor == nil {
		return Place{}
	}
	return Place{Position: &cursor.Position, Span: cursor.Span}
}

// Cursor is nil if the place has no position.
func (p Place) Cursor() *catalog.Cursor {
	if p.Position == nil {
		return nil
	}
	return &catalog.Cursor{Position: *p.Position, Span: p.Span}
}

// OpenConsumer is the body for OpenConsumerPath. Its place is a cursor that the caller keeps itself.
type OpenConsumer struct {
	OnConsumer
	Place
	// After, if set, refuses the opening unless the consumer is still in that generation.
	After catalog.Index `json:"after,omitempty"`
}

// CommitConsumer is the body for CommitConsumerPath. Without a place it only checks the generation.
type CommitConsumer struct {
	Name       string        `json:"name"`
	Generation catalog.Index `json:"generation"`
	Place
	// Close says that the process has finished, so that the consumer is listed as idle at once.
	Close bool `json:"close,omitempty"`
}

// OpenedConsumer answers both of those.
type OpenedConsumer struct {
	Name       string           `json:"name"`
	Generation catalog.Index    `json:"generation"`
	Channel    string           `json:"channel"`
	Stream     catalog.StreamID `json:"stream"`
	// Chain is the id of the chain that the cursor is in.
	Chain    catalog.RecordingID `json:"chain"`
	Position batch.Position      `json:"position"`
	Span     batch.SpanID        `json:"span,omitempty,string"`
	// ReopenAt is the chain's end, if it is stopped and the channel goes on in another. A consumer that has
	// committed that moves on when it is next opened.
	ReopenAt *batch.Position `json:"reopen_at,omitempty"`
}

// Cursor is the consumer's.
func (o OpenedConsumer) Cursor() catalog.Cursor {
	return catalog.Cursor{Position: o.Position, Span: o.Span}
}

// SetConsumer is the body for SetConsumerPath. It has a place or a time.
type SetConsumer struct {
	OnConsumer
	Place
	Since time.Time `json:"since,omitzero"`
}

// HoldConsumer is the body for HoldConsumerPath.
type HoldConsumer struct {
	OnConsumer
	// Release ends the hold instead.
	Release bool `json:"release,omitempty"`
}
