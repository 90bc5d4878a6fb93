package api

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// The paths that show what is happening now.
const (
	EventsPath      = "/v1/events"
	ProducersPath   = "/v1/producers"
	ReplaysPath     = "/v1/replays"
	StopReplaysPath = ReplaysPath + "/stop"

	ActivityPath    = PeerPrefix + "activity"
	StopReadersPath = PeerPrefix + "stop-readers"
)

// Events answers EventsPath. With "?after=NUMBER" that waits for later events, for "&wait=DURATION"
// at most. Without, it only says where they stand.
type Events struct {
	Events []model.Event `json:"events"`
	// Last is the next request's "after".
	Last catalog.EventNumber `json:"last"`
	// Progress is the commit position of each active recording, if "&progress=true" asked for it.
	Progress []model.Event `json:"progress,omitempty"`
}

// StopReplays is the body for StopReplaysPath. One field is set.
type StopReplays struct {
	ID        string              `json:"id,omitempty"`
	Recording catalog.RecordingID `json:"recording,omitempty"`
	All       bool                `json:"all,omitempty"`
}

// The paths of replays to a subscription.
const (
	DeliverPath = "/v1/subscriptions/send"
	TakePath    = "/v1/subscriptions/take"
	BoundPath   = "/v1/subscriptions/bound"
	FinishPath  = "/v1/subscriptions/finish"
)

// Deliver is the body for DeliverPath.
type Deliver struct {
	Once
	Subscription string          `json:"subscription"`
	Query        ReplayQuery     `json:"query"`
	Bound        *batch.Position `json:"bound,omitempty"`
}

// Take is the body for TakePath, which waits a moment for a replay.
type Take struct {
	Once
	Subscription string `json:"subscription"`
}

// Taken answers it, without a range if there is no replay.
type Taken struct {
	Range *ReplayRange `json:"range,omitempty"`
}

// OnDelivery is the body for BoundPath, with a position, and for FinishPath.
type OnDelivery struct {
	At
	ID string `json:"id"`
	// Taken is set by a receiver.
	Taken catalog.Index `json:"taken,omitempty"`
}
