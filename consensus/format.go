package consensus

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"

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
//	the snapshot        "TDSN"                        see encodeSnapshot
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
	if version := sealed[4]; version != formatVersion {
		return nil, fault.New(fault.NewerFormat, "it has format version %d and this release knows version %d",
			version, formatVersion)
	}
	return sealed[envelopeSize:], nil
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

// The snapshot file:
//
//	0      4          9       17     25              33       37
//	+------+----------+-------+------+---------------+--------+---------+---------------+
//	| TDSN | envelope | index | term | servers since | length | servers | state machine |
//	+------+----------+-------+------+---------------+--------+---------+---------------+
//
// The servers are a JSON array of that length.
func encodeSnapshot(head snapshotHead, state []byte) []byte {
	servers, _ := json.Marshal(head.servers) // strings and booleans cannot fail
	var body []byte
	for _, number := range []uint64{head.index, head.term, head.since} {
		body = binary.LittleEndian.AppendUint64(body, number)
	}
	body = binary.LittleEndian.AppendUint32(body, uint32(len(servers)))
	body = append(append(body, servers...), state...)
	return append([]byte(snapshotMagic), seal([]byte(snapshotMagic), body)...)
}

func decodeSnapshot(file []byte) (head snapshotHead, state []byte, err error) {
	const fixed = 28
	sealed, ok := bytes.CutPrefix(file, []byte(snapshotMagic))
	if !ok {
		return head, nil, errors.New("it does not begin as a snapshot does")
	}
	body, err := unseal([]byte(snapshotMagic), sealed)
	if err != nil {
		return head, nil, err
	}
	if len(body) < fixed || int64(binary.LittleEndian.Uint32(body[24:])) > int64(len(body)-fixed) {
		return head, nil, errors.New("it is too short")
	}
	head.index = binary.LittleEndian.Uint64(body)
	head.term = binary.LittleEndian.Uint64(body[8:])
	head.since = binary.LittleEndian.Uint64(body[16:])
	end := fixed + int(binary.LittleEndian.Uint32(body[24:]))
	err = json.Unmarshal(body[fixed:end], &head.servers)
	return head, body[end:], err
}
