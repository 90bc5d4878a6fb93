package model

import "time"

// ConsumerState says whether a consumer is being read, and whether it can be.
type ConsumerState string

// The values of ConsumerState. A consumer in one of the last two goes on only once its cursor has been set.
const (
	ConsumerRunning   ConsumerState = "running"   // a process has it open
	ConsumerIdle      ConsumerState = "idle"      // none has
	ConsumerOvertaken ConsumerState = "overtaken" // messages that it had not read were deleted
	ConsumerCut       ConsumerState = "cut"       // messages that it had read were truncated or lost
)

// Consumer describes a named cursor on a channel.
type Consumer struct {
	Name    string        `json:"name"`
	Channel string        `json:"channel"`
	Stream  StreamID      `json:"stream"`
	State   ConsumerState `json:"state"`
	// Recording is the day that holds Position, or the nearest one that is left.
	Recording RecordingID `json:"recording"`
	// Position and Span are the cursor. Position is the first message that has not been committed.
	Position Position `json:"position"`
	Span     SpanID   `json:"span,omitempty,string"`
	// Lag counts the channel's messages from there on.
	Lag uint64 `json:"lag"`
	// OldestUnread is when the first of those was recorded, and AgeSeconds how long ago that is. Both are zero
	// without lag, and if the message cannot be read within two seconds.
	OldestUnread time.Time `json:"oldest_unread,omitzero"`
	AgeSeconds   float64   `json:"age_seconds"`
	// Committed is when the cursor last moved, or else when the consumer was made.
	Committed time.Time `json:"committed"`
	// Holding means that retention waits for it.
	Holding bool `json:"holding,omitempty"`
	// AtRisk means that retention will soon delete messages that it has not read.
	AtRisk bool `json:"at_risk,omitempty"`
	// Problem says what has happened to a consumer that is overtaken, cut or at risk.
	Problem string `json:"problem,omitempty"`
	// Address is where a running consumer's process calls from.
	Address string `json:"address,omitempty"`
}
