// Package batch is the codec for the unit that Tapedeck writes, replicates and replays. The same
// bytes travel from producer to segment file to reader.
//
// A batch is a 64-byte little-endian header and a body:
//
//	 0  uint32  CRC-32C of bytes 4 to 63    24  uint64  first position
//	 4  "TD"                                32  uint64  span
//	 6  uint8   version                     40  int64   time, Unix nanoseconds
//	 7  uint8   flags                       48  uint64  producer
//	 8  uint32  body length                 56  uint64  first sequence number
//	12  uint32  CRC-32C of the body         64  body: for each message, its length
//	16  uint32  message count                   as a uvarint, then its bytes
//	20  uint32  tag
//
// That is version 1. In version 2 the body goes on after the messages, with a trailer that this
// package does not interpret, the trailer's length as a uint32, and the byte 'T'.
//
// Bytes 0 to 6 keep their meaning in every version, so a newer batch is never taken for damage.
//
// Later releases keep Position, Sequence and SpanID. The other Go names carry no promise.
package batch

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"time"
)

type (
	// Position is a message's number in its recording, from 0.
	Position uint64
	// SpanID is the index of the catalog entry that began a span.
	SpanID uint64
	// Tag is a random value that tells one recording's batches from another's.
	Tag uint32
	// ProducerID identifies a producer within a recording. Zero means that resends are not tracked.
	ProducerID uint64
	// Sequence is a message's number among its producer's, from 0.
	Sequence uint64
)

// Named reports whether the id was handed out by the catalog for a name. Others are random, with
// the top bit set.
func (p ProducerID) Named() bool { return p != 0 && p>>63 == 0 }

const (
	// HeaderSize is the length of a header in bytes.
	HeaderSize = 64
	// MaxMessageSize is the format's ceiling on one message. Members set a lower limit.
	MaxMessageSize = 64 << 20
	// MaxSize is the format's ceiling on a batch.
	MaxSize = HeaderSize + binary.MaxVarintLen32 + MaxMessageSize

	plainVersion      = 1
	trailerVersion    = 2
	flagStartsSegment = 1
)

var (
	// ErrShort means that the bytes end before the batch does.
	ErrShort = errors.New("batch is cut short")
	// ErrDamaged means that a checksum or a length is wrong.
	ErrDamaged = errors.New("batch fails its checksum")
	// ErrNewer means that a later release wrote the batch.
	ErrNewer = errors.New("batch has a newer format version than this release reads")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

// Header is the decoded front of a batch.
type Header struct {
	First    Position
	Span     SpanID
	Tag      Tag
	Time     Time
	Producer ProducerID
	Sequence Sequence
	// StartsSegment is the leader's decision to begin a new file here. Because it travels with
	// the batch, every member's segments hold the same bytes.
	StartsSegment bool

	// Count and Size describe the body. Stamp leaves them as they are.
	Count int
	Size  int // header included
}

// Time is when the leader took a batch, in Unix nanoseconds.
type Time int64

// Std converts t to a time.Time.
func (t Time) Std() time.Time { return time.Unix(0, int64(t)) }

// End is the position after the batch's last message.
func (h Header) End() Position { return h.First + Position(h.Count) }

// Batch is the bytes of exactly one batch.
type Batch []byte

// ReadHeader checks and decodes the header at the front of data. The body need not be there.
func ReadHeader(data []byte) (Header, error) {
	switch {
	case len(data) < HeaderSize:
		return Header{}, ErrShort
	case data[4] != 'T' || data[5] != 'D' || le.Uint32(data) != crc32.Checksum(data[4:HeaderSize], castagnoli):
		return Header{}, ErrDamaged
	case data[6] > trailerVersion:
		return Header{}, ErrNewer
	}
	body := le.Uint32(data[8:])
	count := le.Uint32(data[16:])
	countFits := 0 < count && count <= body // each message takes at least a byte
	if data[6] == 0 || body > MaxSize-HeaderSize || !countFits {
		return Header{}, ErrDamaged
	}
	return Batch(data).Header(), nil
}

// Next splits the first batch off data, checking both of its checksums.
func Next(data []byte) (first Batch, rest []byte, err error) {
	h, err := ReadHeader(data)
	switch {
	case err != nil:
		return nil, data, err
	case len(data) < h.Size:
		return nil, data, ErrShort
	case le.Uint32(data[12:]) != crc32.Checksum(data[HeaderSize:h.Size], castagnoli):
		return nil, data, ErrDamaged
	}
	return Batch(data[:h.Size]), data[h.Size:], nil
}

// Header decodes the header without checking it.
func (b Batch) Header() Header {
	_ = b[HeaderSize-1]
	return Header{
		StartsSegment: b[7]&flagStartsSegment != 0,
		Size:          HeaderSize + int(le.Uint32(b[8:])),
		Count:         int(le.Uint32(b[16:])),
		Tag:           Tag(le.Uint32(b[20:])),
		First:         Position(le.Uint64(b[24:])),
		Span:          SpanID(le.Uint64(b[32:])),
		Time:          Time(le.Uint64(b[40:])),
		Producer:      ProducerID(le.Uint64(b[48:])),
		Sequence:      Sequence(le.Uint64(b[56:])),
	}
}

// Stamp writes h into the batch in place and renews the header's checksum. The version stays as it is.
func (b Batch) Stamp(h Header) {
	b[4], b[5], b[7] = 'T', 'D', 0
	if h.StartsSegment {
		b[7] = flagStartsSegment
	}
	le.PutUint32(b[20:], uint32(h.Tag))
	le.PutUint64(b[24:], uint64(h.First))
	le.PutUint64(b[32:], uint64(h.Span))
	le.PutUint64(b[40:], uint64(h.Time))
	le.PutUint64(b[48:], uint64(h.Producer))
	le.PutUint64(b[56:], uint64(h.Sequence))
	le.PutUint32(b, crc32.Checksum(b[4:HeaderSize], castagnoli))
}

// Largest returns the length of the longest message, or ErrDamaged unless the body is exactly
// the messages that the header counts. A checksum cannot vouch for that: its author may be wrong.
func (b Batch) Largest() (int, error) {
	largest, body := 0, b.Body()
	for range le.Uint32(b[16:]) {
		message, rest, ok := body.Next()
		if !ok {
			return 0, ErrDamaged
		}
		largest, body = max(largest, len(message)), rest
	}
	if len(body) != 0 {
		return 0, ErrDamaged
	}
	return largest, nil
}

// Body is the messages of a batch, or those that are left of them.
type Body []byte

// Body returns the batch's messages, without any trailer.
func (b Batch) Body() Body {
	if b.HasTrailer() {
		messages, _ := b.splitBody()
		return messages
	}
	return Body(b[HeaderSize:])
}

// Next splits off the first message, which points into the batch.
func (b Body) Next() (message []byte, rest Body, ok bool) {
	length, width := binary.Uvarint(b)
	if width <= 0 || length > uint64(len(b)-width) {
		return nil, nil, false
	}
	end := width + int(length)
	return b[width:end:end], b[end:], true
}

// Split appends the batches in data to list. They must have been checked already.
func Split(list []Batch, data []byte) []Batch {
	for len(data) > 0 {
		size := HeaderSize + int(le.Uint32(data[8:]))
		list = append(list, Batch(data[:size]))
		data = data[size:]
	}
	return list
}
