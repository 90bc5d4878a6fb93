// Package aerontest writes Aeron archives in memory, for the tests of those who read them. It shares
// no code with the reader.
package aerontest

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"testing/fstest"
)

// The sizes that a new Recording has, and that of a header in the catalog or before a frame.
const (
	MTU        = 8192
	TermLength = 64 << 10
	HeaderSize = 32
)

const (
	typePadding = 0
	typeData    = 1
	flagFirst   = 0x80
	flagLast    = 0x40

	stateValid  = 1
	notStopped  = -1
	initialTerm = math.MaxInt32 // so that the term id wraps
	startTime   = 1_700_000_000_000
)

var le = binary.LittleEndian

// Recording writes a recording as Aeron does, and remembers the messages that a reader must get.
type Recording struct {
	ID, Start, Stop                int64
	SegmentLength, TermLength, MTU int64
	Session, Stream                int32
	Channel                        string

	State     uint32 // of the catalog entry
	Extended  bool
	Unstopped bool
	CRC       *crc32.Table // of the frames; nil for none
	EntryCRC  *crc32.Table // of the catalog entry; nil for none

	Segments map[string][]byte // by file name
	Want     []string
}

// New returns an empty recording without checksums.
func New(id, start int64) *Recording {
	return &Recording{
		ID: id, Start: start, Stop: start,
		SegmentLength: 2 * TermLength, TermLength: TermLength, MTU: MTU,
		Session: 77, Stream: 10, Channel: "aeron:ipc",
		State: stateValid, Segments: map[string][]byte{},
	}
}

// Checksummed returns an empty recording of an archive that has checksums on.
func Checksummed() *Recording {
	r := New(0, 0)
	r.CRC = crc32.IEEETable
	r.EntryCRC = crc32.IEEETable
	return r
}

// At returns the rest of the segment file from a position on. It makes the file if there is none.
func (r *Recording) At(position int64) []byte {
	origin := r.Start - r.Start%r.TermLength
	offset := (position - origin) % r.SegmentLength
	name := fmt.Sprintf("%d-%d.rec", r.ID, position-offset)
	if r.Segments[name] == nil {
		r.Segments[name] = make([]byte, r.SegmentLength)
	}
	return r.Segments[name][offset:]
}

// Frame appends one frame, whatever sense it makes.
func (r *Recording) Frame(kind uint16, flags byte, payload string) *Recording {
	size := roundUp(HeaderSize+len(payload), HeaderSize)
	frame := r.At(r.Stop)[:size]
	copy(frame[HeaderSize:], payload)
	// A checksum takes the place of the session id.
	stamp := uint32(r.Session)
	if r.CRC != nil && kind == typeData {
		stamp = crc32.Checksum(frame[HeaderSize:], r.CRC)
	}
	le.PutUint32(frame[0:], uint32(HeaderSize+len(payload)))
	le.PutUint32(frame[4:], uint32(flags)<<8|uint32(kind)<<16)
	le.PutUint32(frame[8:], uint32(r.Stop%r.TermLength))
	le.PutUint32(frame[12:], stamp)
	le.PutUint32(frame[16:], uint32(r.Stream))
	le.PutUint32(frame[20:], uint32(initialTerm+int32(r.Stop/r.TermLength)))
	r.Stop += int64(size)
	return r
}

// Add appends messages, in fragments if they are over the MTU, and pads a term that one does not fit.
func (r *Recording) Add(messages ...string) *Recording {
	for _, message := range messages {
		most := int(r.MTU - HeaderSize)
		needed := int64(len(message) + (len(message)/most+2)*HeaderSize)
		left := r.TermLength - r.Stop%r.TermLength
		if left < needed {
			r.Frame(typePadding, flagFirst|flagLast, string(make([]byte, left-HeaderSize)))
		}
		r.Want = append(r.Want, message)
		flags := byte(flagFirst)
		for len(message) > most {
			r.Frame(typeData, flags, message[:most])
			message = message[most:]
			flags = 0
		}
		r.Frame(typeData, flags|flagLast, message)
	}
	return r
}

// Fill adds messages of many sizes, some in fragments.
func (r *Recording) Fill(count int) *Recording {
	r.MTU = 1408
	for range count {
		r.Add(fmt.Sprintf("%-*d", len(r.Want)*331%5000, len(r.Want)))
	}
	return r
}

// Directory returns an archive of recordings, which come in order of id. It shares their segments' bytes.
func Directory(recordings ...*Recording) fstest.MapFS {
	const version, alignment = 0x030100, 64
	catalog := make([]byte, HeaderSize)
	le.PutUint32(catalog[0:], version)
	le.PutUint32(catalog[4:], HeaderSize)
	le.PutUint32(catalog[8:], uint32(recordings[len(recordings)-1].ID+1))
	le.PutUint32(catalog[16:], alignment)

	dir := fstest.MapFS{}
	for _, r := range recordings {
		catalog = append(catalog, r.catalogEntry(alignment)...)
		for name, data := range r.Segments {
			dir[name] = &fstest.MapFile{Data: data}
		}
	}
	dir["archive.catalog"] = &fstest.MapFile{Data: append(catalog, make([]byte, 100)...)}
	return dir
}

func (r *Recording) catalogEntry(alignment int) []byte {
	stop := r.Stop
	if r.Unstopped {
		stop = notStopped
	}
	entry := make([]byte, 48, 256)
	for _, value := range []int64{r.ID, startTime, 0, r.Start, stop} {
		entry = le.AppendUint64(entry, uint64(value))
	}
	for _, value := range []int32{
		initialTerm, int32(r.SegmentLength), int32(r.TermLength), int32(r.MTU), r.Session, r.Stream,
	} {
		entry = le.AppendUint32(entry, uint32(value))
	}
	for _, text := range []string{"stripped", r.Channel, "source"} {
		entry = le.AppendUint32(entry, uint32(len(text)))
		entry = append(entry, text...)
	}
	entry = entry[:roundUp(len(entry), alignment)]
	le.PutUint32(entry, uint32(len(entry)-HeaderSize))
	le.PutUint32(entry[4:], r.State)
	if r.Extended {
		le.PutUint64(entry[HeaderSize:], 12345) // the request that extended it
	}
	if r.EntryCRC != nil {
		le.PutUint32(entry[8:], crc32.Checksum(entry[HeaderSize:], r.EntryCRC))
	}
	return entry
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }
