package layout

import (
	"math/bits"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// terms is a geometry in the form that is quickest to calculate with.
type terms struct {
	length     int
	shift      uint
	initialID  int32
	maxPayload int // of one frame
}

func termsOf(g catalog.Geometry) terms {
	return terms{
		length:     int(g.TermLength),
		shift:      uint(bits.TrailingZeros32(uint32(g.TermLength))),
		initialID:  g.InitialTermID,
		maxPayload: int(g.MTU) - headerSize,
	}
}

func (t *terms) offset(at catalog.BytePosition) int { return int(at) & (t.length - 1) }

// id wraps around, as Aeron's term ids do.
func (t *terms) id(at catalog.BytePosition) int32 { return t.initialID + int32(at>>(t.shift&63)) }

// left is how much of its term lies at and after a position.
func (t *terms) left(at catalog.BytePosition) int { return t.length - t.offset(at) }

// fragments is how many frames a stock publisher makes of a message.
func (t *terms) fragments(length int) int {
	if length <= t.maxPayload {
		return 1
	}
	return (length + t.maxPayload - 1) / t.maxPayload
}

// extent is how far those frames advance the position.
func (t *terms) extent(length int) int {
	full := t.fragments(length) - 1
	return full*(headerSize+t.maxPayload) + frameSize(length-full*t.maxPayload)
}

// stream is all that a frame's header takes from its stream.
type stream struct {
	terms
	session catalog.SessionID
	id      catalog.StreamID
}

// putHeader writes the header of a frame of some length, which includes the header.
func (s *stream) putHeader(dst []byte, at catalog.BytePosition, length int, k kind, reserved uint64) {
	_ = dst[headerSize-1]
	le.PutUint64(dst, uint64(length)|uint64(k)<<32)
	le.PutUint64(dst[8:], uint64(s.offset(at))|uint64(s.session)<<32)
	le.PutUint64(dst[16:], uint64(uint32(s.id))|uint64(s.terms.id(at))<<32)
	le.PutUint64(dst[24:], reserved)
}

// putData writes a data frame, for which dst has room, and returns its size.
func (s *stream) putData(dst []byte, at catalog.BytePosition, payload []byte, k kind, reserved uint64) int {
	size := frameSize(len(payload))
	*(*[alignment]byte)(dst[size-alignment:]) = [alignment]byte{} // all but the filling is overwritten next
	s.putHeader(dst, at, headerSize+len(payload), k, reserved)
	copy(dst[headerSize:], payload)
	return size
}

// AppendFrames appends a message to a run as a stock publisher would send it at a position, after padding if it
// does not fit in the term. The session and stream ids are zero. It also returns the position after the message.
func AppendFrames(
	run []byte, g catalog.Geometry, at catalog.BytePosition, data []byte,
) ([]byte, catalog.BytePosition) {
	s := stream{terms: termsOf(g)}
	if left := s.left(at); s.extent(len(data)) > left {
		run = append(run, make([]byte, headerSize)...)
		s.putHeader(run[len(run)-headerSize:], at, left, padding, 0)
		at += catalog.BytePosition(left)
	}
	count := s.fragments(len(data))
	for i := range count {
		payload := data[:min(len(data), s.maxPayload)]
		data = data[len(payload):]
		end := len(run)
		run = append(run, make([]byte, frameSize(len(payload)))...)
		at += catalog.BytePosition(s.putData(run[end:], at, payload, fragmentKind(i == 0, i == count-1), 0))
	}
	return run, at
}
