package wire

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// PublishOpen begins a producer's stream.
type PublishOpen struct {
	Recording catalog.RecordingID `json:"recording"`
	Producer  batch.ProducerID    `json:"producer"`
	// Name and Generation are those of a named producer's claim.
	Name       string        `json:"name,omitempty"`
	Generation catalog.Index `json:"generation,omitempty"`
	// Acked is the end of what the producer has had acknowledged. If that history is gone, the
	// producer must hear of it.
	Acked catalog.Cursor `json:"acked"`
	// Batches numbered below ResendBelow were sent before, and lie at or after Acked if anywhere.
	ResendBelow batch.Sequence `json:"resend_below,omitempty"`
	// Exact refuses a batch unless the position in its header is the recording's end.
	Exact bool `json:"exact,omitempty"`
	// Tag is that of an earlier PublishOpened. It tells the recording from a later one with its id.
	Tag batch.Tag `json:"tag,omitempty"`
	// Pulses asks for Working frames while a batch is arriving or waits for its acknowledgement.
	Pulses bool `json:"pulses,omitempty"`
}

// PublishOpened accepts it.
type PublishOpened struct {
	Commit         batch.Position `json:"commit"`
	MaxMessageSize int            `json:"max_message_size"`
	BatchSize      int            `json:"batch_size"`
	Tag            batch.Tag      `json:"tag,omitempty"`
	// Pulses says that the producer will get those that it asked for.
	Pulses bool `json:"pulses,omitempty"`
	// TermLimited says that MaxMessageSize comes from the recording's Aeron terms, and not from the member's setting.
	TermLimited bool `json:"term_limited,omitempty"`
}

// SizeAdvice says what to do about a message that is over MaxMessageSize.
func (o PublishOpened) SizeAdvice() string {
	if o.TermLimited {
		return "split it or start another recording, since this one's messages must fit its Aeron terms"
	}
	return "split it or raise max_message_size"
}

// Ack says that Count messages, numbered from Sequence, are committed from Position on. The last
// of them is in Span.
type Ack struct {
	Sequence batch.Sequence
	Position batch.Position
	Count    int
	Span     batch.SpanID
}

// End is the position after the last message.
func (a Ack) End() batch.Position { return a.Position + batch.Position(a.Count) }

// Fields encodes a.
func (a Ack) Fields() Fields {
	return fields(uint64(a.Sequence), uint64(a.Position), uint64(a.Count), uint64(a.Span))
}

// ParseAck decodes an Acked frame.
func ParseAck(payload []byte) (Ack, error) {
	f, _, err := parse(payload)
	ack := Ack{
		Sequence: batch.Sequence(f[0]),
		Position: batch.Position(f[1]),
		Count:    int(f[2]),
		Span:     batch.SpanID(f[3]),
	}
	return ack, err
}

// PulseEvery is how often a producer that has asked for it gets a Pulse, while it is owed an acknowledgement.
const PulseEvery = 100 * time.Millisecond

// Pulse says that the leader is at work on the producer's oldest batch.
type Pulse struct {
	// Arrived is how many bytes of that batch the leader has, or 0 once it has all.
	Arrived int
}

// Fields encodes p.
func (p Pulse) Fields() Fields { return fields(uint64(p.Arrived), 0, 0, 0) }

// ParsePulse decodes a Working frame.
func ParsePulse(payload []byte) (Pulse, error) {
	f, _, err := parse(payload)
	return Pulse{Arrived: int(f[0])}, err
}
