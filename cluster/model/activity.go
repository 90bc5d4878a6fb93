package model

import (
	"time"
)

// ReplayID names a replay: a number for one to a subscription, and otherwise the member that serves
// it and a number. A reader that moves to another member gets a new one.
type ReplayID string

// Replay describes a replay that is running, or that waits for its receiver.
type Replay struct {
	ID        ReplayID    `json:"id"`
	Recording RecordingID `json:"recording"`
	From      Position    `json:"from"`
	// Position is how far it has been sent.
	Position Position `json:"position"`
	// Until is nil for a replay that follows without an end.
	Until        *Position `json:"until,omitempty"`
	Subscription string    `json:"subscription,omitempty"`
	Bound        *Position `json:"bound,omitempty"`
	// Member serves it to Address. Both are empty while it has no receiver.
	Member  string    `json:"member,omitempty"`
	Address string    `json:"address,omitempty"`
	Since   time.Time `json:"since"`
	// Aeron is set for a replay to an Aeron client.
	Aeron bool `json:"aeron,omitempty"`
}

// Producer describes a connected publisher.
type Producer struct {
	Recording RecordingID `json:"recording"`
	// Name is as in Message.Producer.
	Name string `json:"name"`
	// Next is the number after its newest stored message.
	Next    Sequence  `json:"next"`
	Address string    `json:"address"`
	Since   time.Time `json:"since"`
}
