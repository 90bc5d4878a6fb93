package ledger

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io/fs"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// A record is a little-endian CRC-32C of the rest, a version byte, and JSON.
const (
	version   = 1
	versionAt = 4
	jsonAt    = 5
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

type record interface {
	Ends | []catalog.RecordingID | []api.FoundLoss | ScrubPlace | lineageRecord
}

// readRecord takes a damaged record for a missing one, which is always the careful reading.
func readRecord[T record](fsys vfs.FS, path string) (value T, intact bool, err error) {
	data, err := vfs.ReadFile(fsys, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return value, false, nil
	case err != nil:
		return value, false, err
	case len(data) < jsonAt || le.Uint32(data) != crc32.Checksum(data[versionAt:], castagnoli):
		return value, false, nil
	case data[versionAt] > version:
		return value, false, newerFormat(path, data[versionAt])
	}
	var decoded T
	if json.Unmarshal(data[jsonAt:], &decoded) != nil {
		return value, false, nil
	}
	return decoded, true, nil
}

func newerFormat(path string, found byte) error {
	return fault.New(fault.NewerFormat, "%s has format version %d and this release reads %d; run a later release",
		path, found, version)
}

func writeRecord[T record](fsys vfs.FS, path string, value T) error {
	return vfs.ReplaceFile(fsys, path, encodeRecord(value))
}

func encodeRecord[T record](value T) []byte {
	encoded, _ := json.Marshal(value) // these types hold nothing that JSON cannot
	body := append([]byte{version}, encoded...)
	return append(le.AppendUint32(nil, crc32.Checksum(body, castagnoli)), body...)
}
