// Package aeron reads an Aeron archive directory of catalog format 3.
//
// An Aeron position is a byte offset in a stream of frames. All numbers are little-endian.
package aeron

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/bits"
	"unicode/utf8"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// The catalog is a header and then entries, each a header and a descriptor:
//
//	header      0 version, 4 header length, 8 next recording id, 16 alignment
//	entry       0 length of the descriptor, 4 state, 8 checksum
//	descriptor  0 the request that last extended it, 16 id, 24 start time, 32 stop time, 40 start, 48 stop,
//	            56 initial term id, 60 segment length, 64 term length, 68 MTU, 72 session id, 76 stream id,
//	            80 three counted strings
const (
	catalogFile  = "archive.catalog"
	catalogMajor = 3
	headerSize   = 32 // of the catalog, an entry and a frame alike
	idAt         = 16
	stopTimeAt   = 32
	stopAt       = 48
	stringsAt    = 80

	stateValid   = 1
	stateDeleted = 2
	notStopped   = -1

	maxEntrySize  = 1 << 20
	minTermLength = 64 << 10
	maxLength     = 1 << 30 // of a term or a segment
	maxPosition   = 1 << 62
)

var le = binary.LittleEndian

func i32(data []byte) int32 { return int32(le.Uint32(data)) }
func i64(data []byte) int64 { return int64(le.Uint64(data)) }

func roundUp(n, multiple int64) int64 { return (n + multiple - 1) / multiple * multiple }
func powerOfTwo(n int64) bool         { return n > 0 && bits.OnesCount64(uint64(n)) == 1 }

// recording is a VALID entry of the catalog.
type recording struct {
	id, startTime, stopTime        int64
	start, stop                    int64
	segmentLength, termLength, mtu int64
	initialTerm, session, stream   int32
	channel                        string // the original one
	stripped, source               string
	extended                       bool // Aeron went on with it after a stop
	entry                          entryCheck
}

// catalog is what archive.catalog holds.
type catalog struct {
	valid  []recording
	lastID int64 // of the last entry in any state, or -1
	nextID int64 // that Aeron would give to a new recording
}

func damagedCatalog(format string, args ...any) error {
	return fault.New(fault.Damaged, "%s is damaged: %s; restore it, or repair it with Aeron's ArchiveTool",
		catalogFile, fmt.Sprintf(format, args...))
}

// openFile opens only regular files, since a pipe would block.
func openFile(dir fs.FS, name string) (fs.File, int64, error) {
	info, err := fs.Stat(dir, name)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fault.New(fault.Invalid, "%s is not a regular file", name)
	}
	file, err := dir.Open(name)
	return file, info.Size(), err
}

func readCatalog(dir fs.FS) (*catalog, error) {
	file, size, err := openFile(dir, catalogFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.NotFound, "there is no %s; name the directory that holds it and the .rec files",
			catalogFile)
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	if size < headerSize {
		return nil, damagedCatalog("it has only %d bytes", size)
	}
	in := bufio.NewReader(file)
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(in, header); err != nil {
		return nil, err
	}
	if err := checkHeader(header); err != nil {
		return nil, err
	}
	nextID := i64(header[8:])
	alignment := int64(i32(header[16:]))
	lastID := int64(-1)

	var valid []recording
	for offset := int64(headerSize); offset < size; {
		clear(header)
		if _, err := io.ReadFull(in, header[:min(headerSize, size-offset)]); err != nil {
			return nil, err
		}
		length, state := int64(i32(header)), i32(header[4:])
		if length <= 0 {
			// One entry may be unfinished after a crash, but the header does not count it yet.
			if nextID > lastID+1 && !allZero(in) {
				return nil, damagedCatalog("the entry at offset %d has length %d, but more follows it", offset, length)
			}
			break
		}
		switch {
		case length < stringsAt+12 || length > maxEntrySize:
			return nil, damagedCatalog("the entry at offset %d has an impossible length, %d", offset, length)
		case offset+headerSize+length > size:
			return nil, damagedCatalog("the file ends inside the entry at offset %d", offset)
		case state < 0 || state > stateDeleted:
			return nil, damagedCatalog("the entry at offset %d has the unknown state %d", offset, state)
		}
		entrySize := min(roundUp(headerSize+length, alignment), size-offset)
		descriptor := make([]byte, entrySize-headerSize)
		if _, err := io.ReadFull(in, descriptor); err != nil {
			return nil, err
		}
		r, err := parseDescriptor(descriptor[:length])
		if r.id <= lastID {
			return nil, damagedCatalog("the entry at offset %d has the id %d, which is out of order", offset, r.id)
		}
		// A length that is too great would hide the entries that follow.
		used := min(usedLength(descriptor[:length], alignment), length)
		if !isZeros(descriptor[used:length]) {
			return nil, damagedCatalog("the entry at offset %d has data after its last field", offset)
		}
		if state == stateValid {
			if err != nil {
				return nil, damagedCatalog("recording %d %v", r.id, err)
			}
			r.entry = checkEntry(le.Uint32(header[8:]), descriptor[:length], used)
			valid = append(valid, r)
		}
		offset, lastID = offset+entrySize, r.id
	}
	return &catalog{valid: valid, lastID: lastID, nextID: nextID}, nil
}

// usedLength is the length that Aeron gives a new descriptor with these strings. It is past the end of the
// descriptor if they are.
func usedLength(descriptor []byte, alignment int64) int64 {
	end := int64(stringsAt)
	for range 3 {
		if end+4 > int64(len(descriptor)) {
			return end + 4
		}
		end += 4 + int64(le.Uint32(descriptor[end:]))
	}
	return roundUp(headerSize+end, alignment) - headerSize
}

func checkHeader(header []byte) error {
	major := le.Uint16(header[2:])
	alignment := int64(i32(header[16:]))
	version := fmt.Sprintf("%d.%d.%d", major, header[1], header[0])
	switch {
	case major > catalogMajor:
		return fault.New(fault.NewerFormat,
			"%s has version %s, newer than the %d.x that this release reads; check the file, or run a later release",
			catalogFile, version, catalogMajor)
	case major < catalogMajor:
		return fault.New(fault.Invalid, "%s has version %s and this release reads %d.x; "+
			"check the file, or upgrade it with Aeron's \"ArchiveTool migrate\"", catalogFile, version, catalogMajor)
	case i32(header[4:]) != headerSize:
		return damagedCatalog("its header's length is %d, not %d", i32(header[4:]), headerSize)
	case !powerOfTwo(alignment) || alignment > maxEntrySize:
		return damagedCatalog("its alignment is %d", alignment)
	}
	return nil
}

func allZero(in io.ByteReader) bool {
	for {
		if b, err := in.ReadByte(); err != nil || b != 0 {
			return errors.Is(err, io.EOF)
		}
	}
}

// parseDescriptor returns the id even with an error.
func parseDescriptor(data []byte) (recording, error) {
	r := recording{
		id: i64(data[idAt:]), startTime: i64(data[24:]), start: i64(data[40:]), stop: i64(data[stopAt:]),
		initialTerm: i32(data[56:]), segmentLength: int64(i32(data[60:])), termLength: int64(i32(data[64:])),
		mtu: int64(i32(data[68:])), session: i32(data[72:]), stream: i32(data[76:]),
		stopTime: i64(data[stopTimeAt:]), extended: !isZeros(data[:idAt]),
	}
	var texts [3][]byte
	rest := data[stringsAt:]
	for i := range texts {
		if len(rest) < 4 || int64(le.Uint32(rest)) > int64(len(rest)-4) {
			return r, errors.New("has a string that runs past its entry")
		}
		texts[i], rest = rest[4:4+le.Uint32(rest)], rest[4+le.Uint32(rest):]
	}
	r.stripped, r.channel, r.source = string(texts[0]), string(texts[1]), string(texts[2])
	isPosition := func(p int64) bool { return p >= 0 && p <= maxPosition && p%headerSize == 0 }
	switch {
	case r.channel == "" || !utf8.ValidString(r.channel):
		return r, errors.New("has a channel that is empty or not text")
	case !powerOfTwo(r.termLength) || r.termLength < minTermLength || r.termLength > maxLength:
		return r, fmt.Errorf("has a term length of %d", r.termLength)
	case !powerOfTwo(r.segmentLength) || r.segmentLength < r.termLength:
		return r, fmt.Errorf("has a segment length of %d", r.segmentLength)
	case r.mtu < headerSize || r.mtu%headerSize != 0:
		return r, fmt.Errorf("has an MTU of %d", r.mtu)
	case !isPosition(r.start), r.stop != notStopped && (!isPosition(r.stop) || r.stop < r.start):
		return r, fmt.Errorf("runs from position %d to %d", r.start, r.stop)
	}
	return r, nil
}

// base is the first position of the segment that holds a position. Segments are counted from the
// term in which the recording starts.
func (r *recording) base(position int64) int64 {
	origin := r.start - r.start%r.termLength
	return position - (position-origin)%r.segmentLength
}

func (r *recording) segmentName(position int64) string {
	return fmt.Sprintf("%d-%d.rec", r.id, r.base(position))
}
