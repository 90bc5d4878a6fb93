// Package wire is the frames on the publish, replay and follow streams. docs/internals/formats.md draws them.
//
// A stream is an upgraded connection. It begins with Open and its answer, Opened or Error, all in
// JSON. After that a frame is a batch, or four little-endian uint64 fields and perhaps batches.
package wire

import (
	"encoding/binary"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/transport"
)

// The frame types. A number is never given another meaning.
const (
	Open   transport.FrameType = 1
	Opened transport.FrameType = 2
	Error  transport.FrameType = 3 // a fault.Error; the last frame

	Batch transport.FrameType = 4 // producer to leader
	Acked transport.FrameType = 5 // leader to producer: an Ack

	Piece transport.FrameType = 6 // member to reader: span, end, bytes behind, stamped span, batches
	Names transport.FrameType = 7 // member to reader: the producer names, as JSON
	End   transport.FrameType = 8 // member to reader: the range is complete

	// The follow stream's frames each hold a Link, except for the last.
	Attach    transport.FrameType = 9  // follower: I hold up to Position; send from there
	Attached  transport.FrameType = 10 // leader: I have appended or sent up to Position
	Detached  transport.FrameType = 11 // leader: replay up to Position from a peer first; follower: stop sending
	Data      transport.FrameType = 12 // leader: the commit Position, and perhaps batches
	Held      transport.FrameType = 13 // follower: I hold up to Position
	Heartbeat transport.FrameType = 14 // follower: a Beat; leader: an Answer

	Working transport.FrameType = 15 // leader to a producer that has asked for it: a Pulse

	Day transport.FrameType = 16 // member to a reader that has asked for it: a DayEntered, as JSON

	// The frames of a standby's stream.
	Update transport.FrameType = 17 // source: a catalog.Update
	Wants  transport.FrameType = 18 // standby: where its copies end; one with none is the last
	Copies transport.FrameType = 19 // source: batches, each after its recording's id
	Turn   transport.FrameType = 20 // source: a TurnEnded, as JSON
	Echo   transport.FrameType = 21 // standby: its clock
)

const (
	// FieldsSize is the length of the fixed fields that most frames begin with.
	FieldsSize = 32
	// MaxData is the limit for frames that carry stored batches.
	MaxData = batch.MaxSize + 1<<20
	// Window is how many batches a producer may have unacknowledged. Members remember as many.
	Window = 64
	// BatchSize is what a producer fills a batch to, unless one message is larger.
	BatchSize = 256 << 10
)

// Fields is the encoded front of a frame.
type Fields [FieldsSize]byte

func fields(a, b, c, d uint64) (f Fields) {
	for i, value := range [...]uint64{a, b, c, d} {
		binary.LittleEndian.PutUint64(f[8*i:], value)
	}
	return f
}

func parse(payload []byte) (f [4]uint64, rest []byte, err error) {
	if len(payload) < FieldsSize {
		return f, nil, fault.New(fault.Invalid, "a frame of %d bytes is too short for its fields", len(payload))
	}
	for i := range f {
		f[i] = binary.LittleEndian.Uint64(payload[8*i:])
	}
	return f, payload[FieldsSize:], nil
}

// Unexpected is the error for a frame type that has no place in a stream.
func Unexpected(t transport.FrameType) error {
	return fault.New(fault.Invalid, "frame type %d has no place in this stream", t)
}
