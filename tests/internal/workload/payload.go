package workload

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// A payload is its publisher and its number, each a uint32, and then their checksum over and over.
const headSize = 8

// payload follows from the message's identity alone, so a reader can check every byte.
func payload(m check.Message) []byte {
	head := binary.LittleEndian.AppendUint32(nil, uint32(m.Publisher))
	head = binary.LittleEndian.AppendUint32(head, uint32(m.Number))
	word, size := filling(head)
	return append(head, bytes.Repeat(word[:], size/len(word))...)
}

// filling returns the word that follows a head, and how many bytes of it. A few outgrow a segment.
func filling(head []byte) (word [4]byte, size int) {
	sum := crc32.ChecksumIEEE(head)
	binary.LittleEndian.PutUint32(word[:], sum)
	if sum%499 == 0 {
		return word, SegmentSize + len(word)
	}
	return word, len(word) * int(1+sum%300)
}

// identify returns the message that a payload is, if it is one.
func identify(data []byte) (m check.Message, intact bool) {
	if len(data) < headSize {
		return m, false
	}
	m.Publisher, m.Number = int(binary.LittleEndian.Uint32(data)), int(binary.LittleEndian.Uint32(data[4:]))
	word, size := filling(data[:headSize])
	body := data[headSize:]
	if len(body) != size || !bytes.HasPrefix(body, word[:]) {
		return m, false
	}
	repeats := bytes.HasPrefix(body, body[len(word):])
	return m, repeats
}

func (j *Journal) seen(m client.Message) check.Seen {
	message, intact := identify(m.Data)
	return check.Seen{
		Message: message, Garbled: !intact, At: j.Now(),
		Position: check.Position(m.Position), Sequence: uint64(m.Sequence), Stamp: m.Time.UnixNano(),
	}
}
