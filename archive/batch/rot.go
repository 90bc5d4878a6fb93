package batch

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// OneBitOff reports whether data begins with a batch that would be intact but for one flipped bit.
// That tells rot from an unfinished write, whatever the messages hold.
func OneBitOff(data []byte) bool {
	if len(data) <= HeaderSize {
		return false
	}
	h, err := ReadHeader(data)
	if err != nil {
		// Without a byte of its body, the write may have ended in the header.
		return len(bytes.TrimRight(data, "\x00")) > HeaderSize && headerOneBitOff(slices.Clone(data[:HeaderSize]))
	}
	if h.Size > len(data) {
		return false
	}
	// A CRC is linear, so a flipped bit changes it by an amount that depends only on the bit's
	// distance from the end. This tries each distance in turn.
	body := data[HeaderSize:h.Size]
	difference := crc32.Checksum(body, castagnoli) ^ binary.LittleEndian.Uint32(data[12:])
	unwritten := len(body) - len(bytes.TrimRight(body, "\x00"))
	change := uint32(1)
	for distance := range 8 * len(body) {
		change = change>>1 ^ crc32.Castagnoli*(change&1)
		if change == difference {
			// A write that ended just before its last set bit looks the same, and is not rot.
			return distance/8 >= unwritten
		}
	}
	return false
}

func headerOneBitOff(header []byte) bool {
	for bit := range 8 * len(header) {
		header[bit/8] ^= 1 << (bit % 8)
		if _, err := ReadHeader(header); err == nil {
			return true
		}
		header[bit/8] ^= 1 << (bit % 8)
	}
	return false
}
