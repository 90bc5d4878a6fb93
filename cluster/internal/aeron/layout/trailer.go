package layout

import (
	"encoding/binary"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// A trailer is little-endian:
//
//	 0  int64  the byte position where the batch begins
//	 8  int64  the one where its last message ends
//	16  a note for each message that needs one, in order
//
// A note begins with a uvarint: how many messages since the last note have none, times 8, plus its parts.
//
//	1  gap       a uvarint: the padding before the message, in units of 32 bytes
//	2  reserved  an int64 for each frame: its reserved value
//	4  frames    a uvarint count, then for each frame its payload's length as a uint16, bytes 4 to 7 of its
//	             header, and its reserved value. It is for frames that a stock publisher would not make,
//	             and never comes with part 2.
const (
	boundsSize = 16

	partGap      = 1
	partReserved = 2
	partFrames   = 4
	partBits     = 3

	reservedSize = 8
	listedSize   = 2 + 4 + reservedSize

	// noteOverhead is the most that a note takes beyond its reserved values or its frames.
	noteOverhead = 3 * binary.MaxVarintLen64
	// maxPosition is beyond the last term of any stream, and leaves room to add to it.
	maxPosition = 1 << 62
)

// MaxTrailerSize bounds the trailer of a batch that a Packer makes of one message, given the limit on messages.
func MaxTrailerSize(maxMessageSize int) int {
	return batch.TrailerOverhead + boundsSize + noteOverhead + maxFragments(maxMessageSize)*listedSize
}

// maxFragments is how many frames the longest message has at the smallest MTU.
func maxFragments(maxMessageSize int) int { return maxMessageSize/(catalog.MinMTU-headerSize) + 1 }

var errTrailer = fault.New(fault.Damaged, "a batch's trailer does not describe its messages")

// Bounds returns where a batch with a trailer begins, and where its last message ends. A truncation may have
// dropped that message from the recording.
func Bounds(b batch.Batch) (begin, end catalog.BytePosition, err error) {
	trailer := b.Trailer()
	if len(trailer) < boundsSize {
		return 0, 0, errTrailer
	}
	begin = catalog.BytePosition(le.Uint64(trailer))
	end = catalog.BytePosition(le.Uint64(trailer[8:]))
	if begin < 0 || end <= begin || end > maxPosition || (begin|end)%alignment != 0 {
		return 0, 0, errTrailer
	}
	return begin, end, nil
}

// listedFrame is one frame of a note's list.
type listedFrame struct {
	length   int // of the payload
	kind     kind
	reserved uint64
}

func (f listedFrame) appendTo(list []byte) []byte {
	list = le.AppendUint16(list, uint16(f.length))
	list = le.AppendUint32(list, uint32(f.kind))
	return le.AppendUint64(list, f.reserved)
}

func firstListed(list []byte) listedFrame {
	return listedFrame{length: int(le.Uint16(list)), kind: kind(le.Uint32(list[2:])), reserved: le.Uint64(list[6:])}
}

// builder gathers messages and their notes into a batch.
type builder struct {
	messages batch.Builder
	trailer  []byte
	unnoted  int                  // messages since the last note
	end      catalog.BytePosition // of the last message, or where the batch begins
}

// begin starts a batch at b.end.
func (b *builder) begin(buffer []byte) {
	b.messages.Reset(buffer)
	b.trailer = le.AppendUint64(b.trailer[:0], uint64(b.end))
	b.trailer = le.AppendUint64(b.trailer, 0) // finish writes it
	b.unnoted = 0
}

// sizeWith bounds the size of the batch with one more message.
func (b *builder) sizeWith(m *message) int {
	note := noteOverhead + len(m.reserved) + len(m.frames)
	return b.messages.SizeWith(m.data) + len(b.trailer) + note + batch.TrailerOverhead
}

func (b *builder) add(m *message) {
	b.messages.Add(m.data)
	gap := m.start - b.end
	b.end = m.end
	var parts uint64
	if gap > 0 {
		parts |= partGap
	}
	if len(m.reserved) > 0 {
		parts |= partReserved
	}
	if len(m.frames) > 0 {
		parts |= partFrames
	}
	if parts == 0 {
		b.unnoted++
		return
	}

	b.trailer = binary.AppendUvarint(b.trailer, uint64(b.unnoted)<<partBits|parts)
	b.unnoted = 0
	if gap > 0 {
		b.trailer = binary.AppendUvarint(b.trailer, uint64(gap/alignment))
	}
	b.trailer = append(b.trailer, m.reserved...)
	if len(m.frames) > 0 {
		b.trailer = binary.AppendUvarint(b.trailer, uint64(len(m.frames)/listedSize))
		b.trailer = append(b.trailer, m.frames...)
	}
}

// finish returns the batch, which has no producer yet, and lets go of its buffer.
func (b *builder) finish() batch.Batch {
	le.PutUint64(b.trailer[8:], uint64(b.end))
	built := b.messages.FinishWithTrailer(0, 0, b.trailer)
	b.messages.Reset(nil)
	return built
}
