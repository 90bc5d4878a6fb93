package transport

import (
	"encoding/binary"
	"math"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// FrameType says what a frame's payload is. Each protocol numbers its own types.
type FrameType uint8

// A frame, little-endian:
//
//	0                4      5         6      8
//	+----------------+------+---------+------+---------+
//	| payload length | type | version | zero | payload |
//	+----------------+------+---------+------+---------+
const (
	headerSize = 8
	version    = 1
)

type header [headerSize]byte

func newHeader(t FrameType, length int64) (header, error) {
	h := header{4: byte(t), 5: version}
	if length < 0 || length > math.MaxUint32 {
		return h, fault.New(fault.TooLarge, "a frame cannot carry %d bytes", length)
	}
	binary.LittleEndian.PutUint32(h[:], uint32(length))
	return h, nil
}

func (h *header) length() int64 { return int64(binary.LittleEndian.Uint32(h[:])) }

func (h *header) frameType() FrameType { return FrameType(h[4]) }

func (h *header) check(limit int64) error {
	switch {
	case h[5] == 0 || h[6] != 0 || h[7] != 0:
		return fault.New(fault.Invalid, "the peer sent %x, which is not a frame header", *h)
	case h[5] > version:
		return fault.New(fault.NewerFormat,
			"the peer sent a frame of version %d and this release knows version %d: upgrade it", h[5], version)
	case h.length() > limit:
		return fault.New(fault.TooLarge, "a frame of %d bytes is over the limit of %d", h.length(), limit)
	}
	return nil
}

func totalLength(parts [][]byte) (n int64) {
	for _, part := range parts {
		n += int64(len(part))
	}
	return n
}
