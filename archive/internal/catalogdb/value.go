package catalogdb

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"

	"go.etcd.io/bbolt"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

const checksumSize = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type value interface {
	head | *catalog.Recording | *catalog.Outcome | *catalog.Event | *catalog.Tombstone | *catalog.ObjectRow |
		*catalog.Consumer
}

func keyBytes(key uint64) []byte { return binary.BigEndian.AppendUint64(nil, key) }

func put[T value](bucket *bbolt.Bucket, key []byte, v T) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return bucket.Put(key, append(binary.LittleEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli)), data...))
}

// decoder reads one value after another with the same buffers.
type decoder struct {
	source bytes.Reader
	json   *json.Decoder
}

func newDecoder() *decoder {
	d := &decoder{}
	d.json = json.NewDecoder(&d.source)
	d.json.DisallowUnknownFields()
	return d
}

func decode[T value](d *decoder, data []byte) (v T, err error) {
	if len(data) < checksumSize || binary.LittleEndian.Uint32(data) != crc32.Checksum(data[checksumSize:], castagnoli) {
		return v, errors.New("a value fails its checksum")
	}
	d.source.Reset(data[checksumSize:])
	if err := d.json.Decode(&v); err != nil {
		return v, fault.New(fault.NewerFormat, "the catalog was written by a later release (%v); run that release", err)
	}
	return v, nil
}
