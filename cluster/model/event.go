package model

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

type (
	// EventNumber counts a cluster's events from 1, without gaps.
	EventNumber = catalog.EventNumber
	// EventKind says what happened. Later releases may add kinds.
	EventKind = catalog.EventKind
)

// EventProgress says that an active recording's commit position has moved. It has no number.
const EventProgress EventKind = "progress"

// Event is something that happened to a recording, or to the cluster if Recording is 0.
type Event struct {
	Number    EventNumber `json:"number,omitempty"`
	Kind      EventKind   `json:"kind"`
	Time      time.Time   `json:"time"`
	Recording RecordingID `json:"recording"`
	Channel   string      `json:"channel"`
	Stream    StreamID    `json:"stream"`
	Position  Position    `json:"position"`
	Detail    string      `json:"detail,omitempty"`
}
