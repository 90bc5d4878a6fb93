// Package layout turns Aeron's frames into batches and back. One Aeron message is one message of a batch. Given
// the stream's geometry, the messages' lengths fix nearly all of their frames, and the batch's trailer has the rest.
//
// Frames come and go in runs. A run is frames that follow each other in a stream, as datagrams hold them: a data
// frame is filled with zeros to a multiple of 32 bytes, and of a padding frame there is only the header.
//
// Padding is kept only as an extent, and so are fragments that make no whole message.
//
// A batch without a trailer is laid out as a stock publisher would have sent its messages.
package layout

import (
	"encoding/binary"
	"math"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

// A frame's header:
//
//	0 length, 4 version, 5 flags, 6 type, 8 term offset, 12 session id, 16 stream id, 20 term id, 24 reserved value
const (
	headerSize = frame.HeaderLength
	alignment  = catalog.FrameAlignment

	// MaxMessageSize is the longest message of any Aeron stream.
	MaxMessageSize = frame.LongestMessage
	// Endless is a byte position that no stream reaches.
	Endless catalog.BytePosition = math.MaxInt64
)

// kind is the version, flags and type of a frame: bytes 4 to 7 of its header.
type kind uint32

const (
	versionMask kind = 0xff
	flagBegins  kind = 0x80 << 8
	flagEnds    kind = 0x40 << 8
	typeMask    kind = 0xffff << 16
	typeData    kind = 1 << 16

	wholeMessage = typeData | flagBegins | flagEnds
	padding      = flagBegins | flagEnds
)

func (k kind) isPadding() bool { return k&typeMask == 0 }
func (k kind) begins() bool    { return k&flagBegins != 0 }
func (k kind) ends() bool      { return k&flagEnds != 0 }

// fragmentKind is what a stock publisher gives a fragment.
func fragmentKind(first, last bool) kind {
	k := typeData
	if first {
		k |= flagBegins
	}
	if last {
		k |= flagEnds
	}
	return k
}

var le = binary.LittleEndian

// frameSize is how far a data frame with so long a payload advances the position.
func frameSize(payload int) int { return frame.Align(headerSize + payload) }
