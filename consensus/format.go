package consensus

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Everything stored is wrapped in one envelope. All numbers are little-endian.
//
//	0         4         5
//	+---------+---------+------+
//	| CRC-32C | version | body |
//	+---------+---------+------+
//
// The checksum covers a label, the version and the body. The label is not stored: it says where the
// value belongs, so that a sound value in the wrong place fails too. Later versions must keep the
// labels and these five bytes, which is how a newer value is told from a damaged one.
//
//	value               label                         body
//	a log entry's data  index u64, term u64, type u8  the data
//	a stable value      its key                       the value; a number is a u64
//	the snapshot        "TDSN"                        see snapshotLayout
const (
	formatVersion = 1
	envelopeSize  = 5
	snapshotMagic = "TDSN"
)

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errChecksum = errors.New("its checksum is wrong")
)

func checksum(label, versioned []byte) uint32 {
	return crc32.Update(crc32.Checksum(label, castagnoli), castagnoli, versioned)
}

func seal(label, body []byte) []byte {
	sealed := append(make([]byte, 4, envelopeSize+len(body)), formatVersion)
	sealed = append(sealed, body...)
	binary.LittleEndian.PutUint32(sealed, checksum(label, sealed[4:]))
	return sealed
}

func unseal(label, sealed []byte) ([]byte, error) {
	if len(sealed) < envelopeSize || binary.LittleEndian.Uint32(sealed) != checksum(label, sealed[4:]) {
		return nil, errChecksum
	}
	if err := checkVersion(sealed[4]); err != nil {
		return nil, err
	}
	return sealed[envelopeSize:], nil
}

func checkVersion(version byte) error {
	if version != formatVersion {
		return fault.New(fault.NewerFormat, "it has format version %d and this release knows version %d",
			version, formatVersion)
	}
	return nil
}

func entryLabel(entry *raft.Log) []byte {
	label := binary.LittleEndian.AppendUint64(make([]byte, 0, 17), entry.Index)
	return append(binary.LittleEndian.AppendUint64(label, entry.Term), byte(entry.Type))
}

// sealEntry leaves out the fields that nothing here uses and no checksum would cover.
func sealEntry(entry *raft.Log) *raft.Log {
	return &raft.Log{Index: entry.Index, Term: entry.Term, Type: entry.Type, Data: seal(entryLabel(entry), entry.Data)}
}

// snapshotHead is all of a snapshot but the state machine's part. The zero value means no snapshot.
type snapshotHead struct {
	index, term uint64
	membership
}

// membership is a configuration and the index of the entry that made it.
type membership struct {
	since   uint64
	servers raftstate.Servers
}

// snapshotLayout describes the snapshot file:
//
//	0      4          9       17     25              33       37
//	+------+----------+-------+------+---------------+--------+---------+---------------+
//	| TDSN | envelope | index | term | servers since | length | servers | state machine |
//	+------+----------+-------+------+---------------+--------+---------+---------------+
//
// The servers are a JSON array of that length.
type snapshotLayout struct {
	head               snapshotHead
	stateAt, stateSize int64
	// sum is the envelope's checksum, and sumBeforeState is how it stands at stateAt.
	sum, sumBeforeState uint32
}

// Offsets in the snapshot file.
const (
	snapshotSumAt     = 4
	snapshotVersionAt = 8
	snapshotServersAt = 37
)

// beginSnapshot returns the beginning of a file, and its layout for as long as no state follows.
func beginSnapshot(head snapshotHead) ([]byte, snapshotLayout) {
	servers, _ := json.Marshal(head.servers) // strings and booleans cannot fail
	var body []byte
	for _, number := range []uint64{head.index, head.term, head.since} {
		body = binary.LittleEndian.AppendUint64(body, number)
	}
	body = binary.LittleEndian.AppendUint32(body, uint32(len(servers)))
	beginning := append([]byte(snapshotMagic), seal([]byte(snapshotMagic), append(body, servers...))...)
	sum := binary.LittleEndian.Uint32(beginning[snapshotSumAt:])
	return beginning, snapshotLayout{head: head, stateAt: int64(len(beginning)), sum: sum, sumBeforeState: sum}
}

// checkSnapshot reads a whole file, a part at a time.
func checkSnapshot(file io.ReaderAt, size int64) (layout snapshotLayout, err error) {
	fixed := make([]byte, min(size, snapshotServersAt))
	if _, err := io.ReadFull(io.NewSectionReader(file, 0, size), fixed); err != nil {
		return layout, err
	}
	if size <= snapshotVersionAt || !bytes.HasPrefix(fixed, []byte(snapshotMagic)) {
		return layout, errors.New("it does not begin as a snapshot does")
	}
	sum := crc32.New(castagnoli)
	_, _ = sum.Write([]byte(snapshotMagic))
	if _, err := io.Copy(sum, io.NewSectionReader(file, snapshotVersionAt, size-snapshotVersionAt)); err != nil {
		return layout, err
	}
	layout.sum = sum.Sum32()
	if layout.sum != binary.LittleEndian.Uint32(fixed[snapshotSumAt:]) {
		return layout, errChecksum
	}
	if err := checkVersion(fixed[snapshotVersionAt]); err != nil {
		return layout, err
	}

	body := fixed[snapshotVersionAt+1:]
	if size < snapshotServersAt || int64(binary.LittleEndian.Uint32(body[24:])) > size-snapshotServersAt {
		return layout, errors.New("it is too short")
	}
	layout.head.index = binary.LittleEndian.Uint64(body)
	layout.head.term = binary.LittleEndian.Uint64(body[8:])
	layout.head.since = binary.LittleEndian.Uint64(body[16:])
	servers := make([]byte, binary.LittleEndian.Uint32(body[24:]))
	if _, err := io.ReadFull(io.NewSectionReader(file, snapshotServersAt, size), servers); err != nil {
		return layout, err
	}
	layout.stateAt = snapshotServersAt + int64(len(servers))
	layout.stateSize = size - layout.stateAt
	layout.sumBeforeState = checksum([]byte(snapshotMagic), append(fixed[snapshotVersionAt:], servers...))
	return layout, json.Unmarshal(servers, &layout.head.servers)
}
