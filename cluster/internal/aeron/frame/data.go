// Package frame encodes and decodes the frames of Aeron's UDP transport. It allocates nothing.
//
// Integers are little-endian. Every frame begins with the same eight bytes, and DATA and PAD go on like this:
//
//	0        4         5       6      8             12        16       20        24               32
//	| length | version | flags | type | term offset | session | stream | term id | reserved value | payload
//
// A run is consecutive frames as they travel: DATA is filled with zeros to a multiple of 32 bytes, and a PAD is
// only its header, however far it advances the position.
package frame

import (
	"encoding/binary"
	"iter"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// HeaderLength is that of DATA and PAD.
const HeaderLength = 32

// Type is a kind of frame.
type Type uint16

const (
	TypePad           Type = 0
	TypeData          Type = 1
	TypeNak           Type = 2
	TypeStatus        Type = 3
	TypeError         Type = 4
	TypeSetup         Type = 5
	TypeRTT           Type = 6
	TypeResponseSetup Type = 11
)

// Flags mean different things in each type of frame.
type Flags uint8

const (
	First Flags = 0x80 // DATA: the first fragment of a message
	Last  Flags = 0x40 // DATA: the last one
	Whole       = First | Last

	EndOfStream Flags = 0x20 // heartbeat: its position is the final one
	Revoked     Flags = 0x10 // heartbeat: what is missing will not come

	SendSetup Flags = 0x80 // status: the receiver asks for a SETUP
	Leaving   Flags = 0x40 // status: the receiver needs nothing more

	WantsResponse Flags = 0x80 // SETUP: the sender expects a response stream
	Group         Flags = 0x40 // SETUP: the sender may have several receivers

	WantsEcho Flags = 0x80 // RTT

	errorHasTag Flags = 0x08
)

// Has reports whether all of the wanted flags are set.
func (f Flags) Has(wanted Flags) bool { return f&wanted == wanted }

// Stream is how a stream is known at a socket.
type Stream struct {
	SessionID catalog.SessionID
	StreamID  catalog.StreamID
}

// Header is that of a DATA or PAD frame. Length includes it, and is 0 in a heartbeat.
type Header struct {
	Length     int32
	Flags      Flags
	Type       Type
	TermOffset int32
	Stream     Stream
	TermID     int32
	Reserved   int64
}

// Append adds the header to b.
func (h Header) Append(b []byte) []byte {
	b = appendStart(b, h.Length, h.Flags, h.Type)
	b = append32(b, h.TermOffset)
	b = appendStream(b, h.Stream)
	b = append32(b, h.TermID)
	return append64(b, h.Reserved)
}

// Frame is bytes that begin with a DATA frame, a PAD or a heartbeat.
type Frame []byte

func (f Frame) Length() int32     { return read32(f, 0) }
func (f Frame) Flags() Flags      { return flagsOf(f) }
func (f Frame) Type() Type        { return typeOf(f) }
func (f Frame) IsPad() bool       { return typeOf(f) == TypePad }
func (f Frame) IsHeartbeat() bool { return f.Length() == 0 }
func (f Frame) TermOffset() int32 { return read32(f, 8) }
func (f Frame) Stream() Stream    { return readStream(f, 12) }
func (f Frame) TermID() int32     { return read32(f, 20) }
func (f Frame) Reserved() int64   { return read64(f, 24) }

// Payload returns what a DATA frame carries.
func (f Frame) Payload() []byte { return f[HeaderLength:f.Length()] }

// Position returns where the frame begins.
func (f Frame) Position(g Geometry) Position { return PositionOf(g, f.TermID(), f.TermOffset()) }

// Span returns how far the frame advances the position.
func (f Frame) Span() Position { return Align(Position(f.Length())) }

// Size returns how many bytes the frame takes in a run.
func (f Frame) Size() int {
	if f.IsPad() {
		return HeaderLength
	}
	return int(f.Span())
}

// Header returns all of the frame's fields.
func (f Frame) Header() Header {
	return Header{f.Length(), f.Flags(), f.Type(), f.TermOffset(), f.Stream(), f.TermID(), f.Reserved()}
}

// Stamp gives the frame its place in a stream.
func (f Frame) Stamp(stream Stream, termID, termOffset int32) {
	place := f[8:24]
	binary.LittleEndian.PutUint32(place, uint32(termOffset))
	binary.LittleEndian.PutUint32(place[4:], uint32(stream.SessionID))
	binary.LittleEndian.PutUint32(place[8:], uint32(stream.StreamID))
	binary.LittleEndian.PutUint32(place[12:], uint32(termID))
}

// All yields each frame of a well-formed run, cut to its size.
func All(run []byte) iter.Seq[Frame] {
	return func(yield func(Frame) bool) {
		for len(run) > 0 {
			size := Frame(run).Size()
			if !yield(run[:size]) {
				return
			}
			run = run[size:]
		}
	}
}

func flagsOf(b []byte) Flags { return Flags(b[5]) }
func typeOf(b []byte) Type   { return Type(binary.LittleEndian.Uint16(b[6:])) }

func read32(b []byte, at int) int32 { return int32(binary.LittleEndian.Uint32(b[at:])) }
func read64(b []byte, at int) int64 { return int64(binary.LittleEndian.Uint64(b[at:])) }

func readStream(b []byte, at int) Stream {
	return Stream{catalog.SessionID(read32(b, at)), catalog.StreamID(read32(b, at+4))}
}

func append32(b []byte, n int32) []byte { return binary.LittleEndian.AppendUint32(b, uint32(n)) }
func append64(b []byte, n int64) []byte { return binary.LittleEndian.AppendUint64(b, uint64(n)) }

func appendStream(b []byte, s Stream) []byte {
	return append32(append32(b, int32(s.SessionID)), int32(s.StreamID))
}

func appendStart(b []byte, length int32, flags Flags, t Type) []byte {
	b = append32(b, length)
	b = append(b, version, byte(flags))
	return binary.LittleEndian.AppendUint16(b, uint16(t))
}
