package model

import (
	"time"
)

// Snapshot describes a consumer's state as of a place in a recording.
type Snapshot struct {
	Recording RecordingID `json:"recording"`
	Name      string      `json:"name"`
	// Cursor is that of the first message that the state does not reflect: replay from it.
	Cursor Cursor    `json:"cursor"`
	Bytes  int64     `json:"bytes"`
	Saved  time.Time `json:"saved"`
	// StoredIn is the recording that holds the state.
	StoredIn RecordingID `json:"stored_in"`
}
