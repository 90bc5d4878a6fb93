package model

import "time"

// Channel describes a channel's name and stream at one moment: the recording that they mean, with the days
// that rolls have put before it.
type Channel struct {
	Name   string         `json:"name"`
	Stream StreamID       `json:"stream"`
	State  RecordingState `json:"state"`
	// Recording is the active one, or else the newest.
	Recording RecordingID `json:"recording"`
	// Days counts those that are left. It is 1 if there has been no roll.
	Days int `json:"days"`
	// Since is when the oldest of them began.
	Since time.Time `json:"since"`
	// Start, End and Bytes cover all of them. Bytes includes what is only in the cold store, before compression.
	Start Position `json:"start"`
	End   Position `json:"end"`
	Bytes int64    `json:"bytes"`
	// Rate is the messages committed each second, over the last five or so.
	Rate float64 `json:"messages_per_s"`
	// Producers counts the publishers that are connected. ProducerNames has the first ten, sorted.
	Producers     int      `json:"producers"`
	ProducerNames []string `json:"producer_names,omitempty"`
	Daily         *Daily   `json:"daily,omitempty"`
}
