package model

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// BytePosition is a position as Aeron counts them: an offset in a stream of frames.
type BytePosition = catalog.BytePosition

// Aeron is a recording as Aeron clients see it.
type Aeron struct {
	// Channel is OriginalChannel without what concerns only a publisher.
	Channel         string `json:"channel"`
	OriginalChannel string `json:"original_channel"`
	// Session and Source are the newest publisher's session and address.
	Session       catalog.SessionID `json:"session"`
	Source        string            `json:"source,omitempty"`
	TermLength    int32             `json:"term_length"`
	MTU           int32             `json:"mtu"`
	InitialTermID int32             `json:"initial_term_id"`
	SegmentLength int32             `json:"segment_length"`
	// Began and Ended are the times in the descriptor of an imported recording.
	Began time.Time `json:"began,omitzero"`
	Ended time.Time `json:"ended,omitzero"`
	// DetachedFrom is below Start if an Aeron client has detached segments, and not yet deleted them.
	DetachedFrom BytePosition `json:"detached_from"`
	Start        BytePosition `json:"start"`
	// End is the recording position, or the stop position. It is -1 if the last message cannot be read, and in a
	// listing if it would take a scan, as for an exposed recording that is active.
	End BytePosition `json:"end"`
	// Floor is where the message before FloorPosition ended. That is the first message with byte positions.
	Floor         BytePosition `json:"floor"`
	FloorPosition Position     `json:"floor_position"`
	// Received is set if the newest publisher came through a subscription, rather than from another archive.
	Received bool `json:"received,omitempty"`
	// Native is set if a native client was the last to extend the recording, so that native producers can add to it.
	Native bool `json:"native,omitempty"`
	// Exposed is set for a native recording, whose frames are made for each replay.
	Exposed bool `json:"exposed,omitempty"`
	// Subscription is the one that receives the recording now, if any does.
	Subscription catalog.SubscriptionID `json:"subscription,omitempty"`
	// Fragile says why the recording's channel cannot survive a failover, if it cannot.
	Fragile string `json:"fragile,omitempty"`
}

// Geometry is how the recording is cut into frames.
func (a *Aeron) Geometry() catalog.Geometry {
	return catalog.Geometry{TermLength: a.TermLength, MTU: a.MTU, InitialTermID: a.InitialTermID}
}

// AeronSubscription is an Aeron client's request to record a channel. It lasts until somebody ends it.
type AeronSubscription struct {
	ID      catalog.SubscriptionID `json:"id"`
	Channel string                 `json:"channel"`
	Stream  catalog.StreamID       `json:"stream"`
	// Recordings are the active ones, one for each publisher.
	Recordings []catalog.RecordingID `json:"recordings"`
	// Fragile says why the channel cannot survive a failover, if it cannot.
	Fragile string `json:"fragile,omitempty"`
}
