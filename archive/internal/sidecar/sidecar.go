// Package sidecar is the state that a log derives from its batches, and the ".idx" file that saves
// it beside a segment. The file is written only after the segment is synced up to Size, so it also
// tells start-up where to begin scanning. It is a cache: the batches can always rebuild it.
//
// All numbers are little-endian:
//
//	0  "TDIX"             16  uint64    Size          96  uint32  number of entries
//	4  uint32  version    24  uint64    End          100  entries: position, time and
//	8  uint64  Base       32  [64]byte  last header       offset, each a uint64
//
// The producer table follows, and then a uint32 CRC-32C of all before it.
package sidecar

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"sort"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/internal/producers"
)

const (
	magic     = "TDIX"
	version   = 1
	fixedSize = 100
	entrySize = 24
	// interval is the usual number of bytes between index entries, and so about the most that a seek reads.
	interval = 64 << 10
)

var (
	// ErrUnusable covers a newer version too: rebuilding a cache loses nothing.
	ErrUnusable = errors.New("the index file is damaged or of another version")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

// Entry locates a batch in its segment.
type Entry struct {
	Position batch.Position
	Time     batch.Time
	Offset   int64
}

// Index is a segment's sparse index, in order.
type Index []Entry

// Floor returns the last entry at or before a position.
func (x Index) Floor(position batch.Position) (Entry, bool) {
	after := sort.Search(len(x), func(i int) bool { return x[i].Position > position })
	if after == 0 {
		return Entry{}, false
	}
	return x[after-1], true
}

// State is a log up to some point in one segment.
type State struct {
	Base      batch.Position // of the segment
	Size      int64          // of the segment so far; 0 if the log has no batch
	End       batch.Position
	Index     Index
	Producers producers.Table
	last      [batch.HeaderSize]byte
}

// Last is the header of the newest batch. It is zero if there is none.
func (s *State) Last() batch.Header {
	if s.Size == 0 {
		return batch.Header{}
	}
	return batch.Batch(s.last[:]).Header()
}

// Add enters a batch that ends at end. Only its header is read. Producers below producersFrom are
// already in the table.
func (s *State) Add(b batch.Batch, end, producersFrom batch.Position) {
	h := b.Header()
	if h.StartsSegment {
		s.Base = h.First
		s.Size = 0
		s.Index = nil
	}
	// A large batch gets an entry of its own, so that it can be sent from the file without being read.
	if len(s.Index) == 0 || s.Size-s.Index[len(s.Index)-1].Offset >= interval || h.Size >= interval {
		s.Index = append(s.Index, Entry{h.First, h.Time, s.Size})
	}
	if h.First >= producersFrom {
		s.Producers.Add(h, end)
	}
	s.Size += int64(h.Size)
	s.End = end
	copy(s.last[:], b)
}

// Encode returns the content of the index file.
func (s *State) Encode() []byte {
	data := append(make([]byte, 0, fixedSize+entrySize*len(s.Index)+64), magic...)
	data = le.AppendUint32(data, version)
	data = appendTriple(data, uint64(s.Base), uint64(s.Size), uint64(s.End))
	data = le.AppendUint32(append(data, s.last[:]...), uint32(len(s.Index)))
	for _, e := range s.Index {
		data = appendTriple(data, uint64(e.Position), uint64(e.Time), uint64(e.Offset))
	}
	data = s.Producers.Append(data)
	return le.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

func appendTriple(data []byte, a, b, c uint64) []byte {
	return le.AppendUint64(le.AppendUint64(le.AppendUint64(data, a), b), c)
}

// Decode reads what Encode wrote.
func Decode(file []byte) (State, error) {
	if len(file) < fixedSize+4 {
		return State{}, ErrUnusable
	}
	data := file[:len(file)-4]
	sum := le.Uint32(file[len(file)-4:])
	if string(data[:4]) != magic || le.Uint32(data[4:]) != version || sum != crc32.Checksum(data, castagnoli) {
		return State{}, ErrUnusable
	}
	s := State{
		Base: batch.Position(le.Uint64(data[8:])),
		Size: int64(le.Uint64(data[16:])),
		End:  batch.Position(le.Uint64(data[24:])),
	}
	last, err := batch.ReadHeader(data[32:])
	entries := int(le.Uint32(data[96:]))
	rest := data[fixedSize:]
	if err != nil || int64(last.Size) > s.Size || entries > len(rest)/entrySize {
		return State{}, ErrUnusable
	}
	copy(s.last[:], data[32:])
	s.Index = make(Index, entries)
	for i := range s.Index {
		s.Index[i] = Entry{
			batch.Position(le.Uint64(rest)), batch.Time(le.Uint64(rest[8:])), int64(le.Uint64(rest[16:])),
		}
		rest = rest[entrySize:]
	}
	s.Producers, err = producers.Decode(rest)
	if err != nil {
		return State{}, ErrUnusable
	}
	return s, nil
}
