package wire

import (
	"encoding/binary"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// SupplyOpen begins each of the connections of a standby's stream. Once it has them all, the member sends its whole
// catalog and a Turn, and waits for the Wants. The standby sends only on the first.
type SupplyOpen struct {
	Standby catalog.ClusterID `json:"standby"`
	// Stream is random, and the same on each lane.
	Stream string `json:"stream"`
	Lane   int    `json:"lane"`
}

// SupplyOpened accepts it.
type SupplyOpened struct{}

// HeldUp stands in a Wants frame for the end of a copy that can take nothing for now.
const HeldUp = catalog.Unbounded

// TurnEnded follows each turn of the member that supplies a standby.
type TurnEnded struct {
	// Begun is the newest recording that the standby is to have by now.
	Begun catalog.RecordingID `json:"begun"`
	// Drained means that all was sent which the source had at the turn's moment. Otherwise Behind messages are left,
	// and all that is older than Age at that moment was sent.
	Drained bool          `json:"drained,omitempty"`
	Behind  uint64        `json:"behind,omitempty"`
	Age     time.Duration `json:"age,omitempty"`
	// Withheld has the ends of the recordings that are not being sent.
	Withheld []catalog.End `json:"withheld,omitempty"`
	// Final means that the source is drained, and has been fenced for this standby to take over.
	Final bool `json:"final,omitempty"`
	// Echo is the standby's newest clock reading, plus the time from its arrival to the turn's moment.
	Echo time.Duration `json:"echo"`
}

// EchoFields encodes an Echo frame.
func EchoFields(clock time.Duration) Fields { return fields(uint64(clock), 0, 0, 0) }

// ParseEcho decodes one.
func ParseEcho(payload []byte) (time.Duration, error) {
	f, _, err := parse(payload)
	return time.Duration(f[0]), err
}

// Copy is one batch of a Copies frame.
type Copy struct {
	Recording catalog.RecordingID
	Batch     batch.Batch
}

// AppendTo adds the copy to a frame's payload.
func (c Copy) AppendTo(payload []byte) []byte {
	return append(binary.AppendUvarint(payload, uint64(c.Recording)), c.Batch...)
}

// ParseCopies appends the batches of a Copies frame to a list, once it has checked them.
func ParseCopies(copies []Copy, payload []byte) ([]Copy, error) {
	for len(payload) > 0 {
		id, size := binary.Uvarint(payload)
		if size <= 0 {
			return nil, fault.New(fault.Invalid, "a frame has no recording before a batch")
		}
		b, rest, err := batch.Next(payload[size:])
		if err != nil {
			return nil, fault.New(fault.Damaged, "recording %d: %v", id, err)
		}
		copies = append(copies, Copy{catalog.RecordingID(id), b})
		payload = rest
	}
	return copies, nil
}
