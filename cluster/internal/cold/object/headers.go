package object

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// A batch's header has 64 bytes, of which the checksums never compress and the rest follows from the batch before.
// With one small message to a batch, headers as they are would outweigh the messages. So a frame keeps them apart from
// the bodies, as columns of varints, and the checksums are computed again.
const (
	columnSources = iota // sourceSize bytes for each source, in order of first use
	columnSource         // its number in that order
	columnCount
	columnLength
	columnFirst    // less the end of the batch before
	columnTime     // less the time of the batch before
	columnSequence // less the end of the source's batch before
	columns

	// maxHeaderBytes bounds what one batch adds to the columns, their own lengths included.
	maxHeaderBytes = sourceSize + 2*columns*binary.MaxVarintLen64
)

// source is the bytes of a header that seldom change: version, flags, tag, span and producer.
type source [sourceSize]byte

const sourceSize = 22

func sourceOf(header []byte) (s source) {
	copy(s[0:2], header[6:])
	copy(s[2:6], header[20:])
	copy(s[6:14], header[32:])
	copy(s[14:], header[48:])
	return s
}

func (s *source) writeTo(header []byte) {
	copy(header[6:8], s[0:2])
	copy(header[20:24], s[2:6])
	copy(header[32:40], s[6:14])
	copy(header[48:56], s[14:])
}

// fold adds a header's checksum, which covers its body's too, to a sum of them. With that sum a reader knows that the
// checksums which it has computed are the ones that the batches had.
func fold(sum uint32, header []byte) uint32 { return sum*31 + le.Uint32(header) }

// headerPacker gathers the headers of one frame.
type headerPacker struct {
	columns   [columns][]byte
	numbers   map[source]int
	sequences []batch.Sequence // the next of each source
	end       batch.Position
	time      batch.Time
	count     int
	sum       uint32
}

func (p *headerPacker) add(b batch.Batch) {
	h, from := b.Header(), sourceOf(b)
	number, known := p.numbers[from]
	if !known {
		number = len(p.sequences)
		p.numbers[from] = number
		p.sequences = append(p.sequences, 0)
		p.columns[columnSources] = append(p.columns[columnSources], from[:]...)
	}
	p.put(columnSource, int64(number))
	p.put(columnCount, int64(h.Count))
	p.put(columnLength, int64(h.Size-batch.HeaderSize))
	p.put(columnFirst, int64(h.First-p.end))
	p.put(columnTime, int64(h.Time-p.time))
	p.put(columnSequence, int64(h.Sequence-p.sequences[number]))

	p.sequences[number] = h.Sequence + batch.Sequence(h.Count)
	p.end = h.End()
	p.time = h.Time
	p.count++
	p.sum = fold(p.sum, b)
}

func (p *headerPacker) put(column int, value int64) {
	p.columns[column] = binary.AppendVarint(p.columns[column], value)
}

// appendTo appends each column after its length.
func (p *headerPacker) appendTo(packed []byte) []byte {
	for _, column := range p.columns {
		packed = binary.AppendUvarint(packed, uint64(len(column)))
		packed = append(packed, column...)
	}
	return packed
}

func (p *headerPacker) reset() {
	emptied := headerPacker{numbers: map[source]int{}, sequences: p.sequences[:0]}
	for i, column := range p.columns {
		emptied.columns[i] = column[:0]
	}
	*p = emptied
}

var errMalformed = errors.New("a frame is malformed")

// column reads what a headerPacker wrote in one.
type column struct {
	data []byte
	read int
}

// take returns the next value, or 0 if there is none. The folded sum then fails, if nothing before it does.
func (c *column) take() uint64 {
	if c.read < len(c.data) && c.data[c.read] == 0 { // as most are
		c.read++
		return 0
	}
	value, width := binary.Varint(c.data[c.read:])
	c.read += max(width, 0)
	return uint64(value)
}

// interleave makes batches of data, which has room for count headers and then their bodies. It returns the folded sum.
func interleave(data, packed []byte, count int) (sum uint32, err error) {
	var from [columns]column
	for i := range from {
		length, width := binary.Uvarint(packed)
		if width <= 0 || length > uint64(len(packed)-width) {
			return 0, errMalformed
		}
		from[i].data, packed = packed[width:][:length], packed[width:][length:]
	}
	sequences := make([]uint64, len(from[columnSources].data)/sourceSize)
	bodies := data[count*batch.HeaderSize:]
	var end, time uint64
	for range count {
		number := from[columnSource].take()
		messages := from[columnCount].take()
		length := from[columnLength].take()
		first := end + from[columnFirst].take()
		time += from[columnTime].take()
		skipped := from[columnSequence].take()
		countFits := 0 < messages && messages <= length
		if number >= uint64(len(sequences)) || length > uint64(len(bodies)) || !countFits {
			return 0, errMalformed
		}
		header, body := data[:batch.HeaderSize], data[batch.HeaderSize:][:length]
		copy(body, bodies)
		data, bodies = data[batch.HeaderSize:][length:], bodies[length:]

		(*source)(from[columnSources].data[number*sourceSize:]).writeTo(header)
		header[4], header[5] = 'T', 'D'
		le.PutUint32(header[8:], uint32(length))
		le.PutUint32(header[12:], crc32.Checksum(body, castagnoli))
		le.PutUint32(header[16:], uint32(messages))
		le.PutUint64(header[24:], first)
		le.PutUint64(header[40:], time)
		le.PutUint64(header[56:], sequences[number]+skipped)
		le.PutUint32(header, crc32.Checksum(header[4:], castagnoli))

		sum = fold(sum, header)
		sequences[number] += skipped + messages
		end = first + messages
	}
	if len(data) != 0 {
		return 0, errMalformed
	}
	return sum, nil
}
