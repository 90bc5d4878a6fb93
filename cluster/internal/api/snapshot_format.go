package api

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// A snapshot is a stopped recording of its own: any number of chunks, then a seal. Integers are
// little-endian.
//
//	chunk  "TDSN" | version 1 | 'C' | state
//	seal   "TDSN" | version 1 | 'S' | recording 8 | position 8 | span 8 | size 8 | SHA-256 of the state 32
const (
	snapshotMagic   = "TDSN"
	snapshotVersion = 1
	chunkKind       = 'C'
	sealKind        = 'S'

	partHeaderSize = len(snapshotMagic) + 2
	sealBodySize   = 4*8 + sha256.Size
)

// Seal ends a snapshot. It says what that is a snapshot of, and what its chunks add up to.
type Seal struct {
	Recording catalog.RecordingID
	Cursor    catalog.Cursor
	Size      int64
	Sum       [sha256.Size]byte
}

// ChunkHeader returns the bytes that go before the state in each chunk.
func ChunkHeader() []byte { return partHeader(chunkKind) }

func partHeader(kind byte) []byte { return append([]byte(snapshotMagic), snapshotVersion, kind) }

// Encode returns the message.
func (s Seal) Encode() []byte {
	out := partHeader(sealKind)
	fields := []uint64{uint64(s.Recording), uint64(s.Cursor.Position), uint64(s.Cursor.Span), uint64(s.Size)}
	for _, field := range fields {
		out = binary.LittleEndian.AppendUint64(out, field)
	}
	return append(out, s.Sum[:]...)
}

// ParseSnapshotPart returns the state in a chunk, or else the seal. in is the recording that holds it.
func ParseSnapshotPart(in catalog.RecordingID, message []byte) ([]byte, *Seal, error) {
	if len(message) >= partHeaderSize && bytes.HasPrefix(message, []byte(snapshotMagic)) {
		version := message[len(snapshotMagic)]
		kind := message[len(snapshotMagic)+1]
		body := message[partHeaderSize:]
		switch {
		case version > snapshotVersion:
			return nil, nil, fault.New(fault.NewerFormat,
				"the snapshot in recording %d has format version %d, and this client knows only %d; upgrade it",
				in, version, snapshotVersion)
		case version == snapshotVersion && kind == chunkKind:
			return body, nil, nil
		case version == snapshotVersion && kind == sealKind && len(body) == sealBodySize:
			field := func(i int) uint64 { return binary.LittleEndian.Uint64(body[8*i:]) }
			return nil, &Seal{
				Recording: catalog.RecordingID(field(0)),
				Cursor:    catalog.Cursor{Position: batch.Position(field(1)), Span: batch.SpanID(field(2))},
				Size:      int64(field(3)),
				Sum:       [sha256.Size]byte(body[4*8:]),
			}, nil
		}
	}
	return nil, nil, fault.New(fault.Damaged,
		"recording %d is on a channel for snapshots, but holds something else; rename or purge it", in)
}
