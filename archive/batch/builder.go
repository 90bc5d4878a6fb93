package batch

import (
	"encoding/binary"
	"hash/crc32"
)

// Builder gathers messages into a batch. The zero value is ready to use.
type Builder struct {
	data  []byte
	count int
}

// Reset empties the builder and makes it build in buffer, which may be nil.
func (b *Builder) Reset(buffer []byte) { b.data, b.count = buffer[:0], 0 }

// MoveTo copies what has been built to a buffer with room for it, and goes on there.
func (b *Builder) MoveTo(buffer []byte) { b.data = append(buffer[:0], b.data...) }

// SizeWith is how large a buffer must be for Add to need no other.
func (b *Builder) SizeWith(message []byte) int {
	return max(len(b.data), HeaderSize) + binary.MaxVarintLen32 + len(message)
}

// Add copies one message in.
func (b *Builder) Add(message []byte) {
	if need := b.SizeWith(message); need > cap(b.data) {
		// append grows by a quarter, and so would copy a full batch five times over.
		b.data = append(make([]byte, 0, max(need, 2*cap(b.data))), b.data...)
	}
	if b.count == 0 {
		b.data = b.data[:HeaderSize] // Finish writes all of it
	}
	b.data = append(binary.AppendUvarint(b.data, uint64(len(message))), message...)
	b.count++
}

// Count is the number of messages added.
func (b *Builder) Count() int { return b.count }

// Finish checksums the messages, of which there must be at least one, and returns the batch. It
// shares the builder's buffer.
func (b *Builder) Finish(producer ProducerID, first Sequence) Batch {
	Batch(b.data).seal(plainVersion, Header{Producer: producer, Sequence: first, Count: b.count})
	return b.data
}

// seal writes all of the header for the body that follows it.
func (b Batch) seal(version byte, h Header) {
	body := b[HeaderSize:]
	b[6] = version
	le.PutUint32(b[8:], uint32(len(body)))
	le.PutUint32(b[12:], crc32.Checksum(body, castagnoli))
	le.PutUint32(b[16:], uint32(h.Count))
	b.Stamp(h)
}

// Fits reports whether the batch would stay within size with the message added. The first message
// always fits.
func (b *Builder) Fits(message []byte, size int) bool {
	return b.count == 0 || b.SizeWith(message) <= size
}
