package manifest

import (
	"context"
	"encoding/json"
	"errors"
	"hash/crc32"

	"github.com/klauspost/compress/zstd"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

const (
	version = 1
	// maxSize bounds a manifest or a part, compressed or not.
	maxSize = 256 << 20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// These options are valid.
	decoder, _ = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxSize))
)

// root is a manifest. It is stored as JSON in one zstd frame, which has a checksum.
type root struct {
	Version int               `json:"version"`
	Cluster catalog.ClusterID `json:"cluster"`
	Time    batch.Time        `json:"time"`
	Index   catalog.Index     `json:"index"`
	Format  catalog.Format    `json:"format"`
	Head    json.RawMessage   `json:"head"`
	// Parts are in order of table, and then of key.
	Parts []part `json:"parts"`
}

// part has a table's rows from the key First up to the next part's. It is stored as a JSON array in one zstd frame.
type part struct {
	Table    catalog.TableName `json:"table"`
	First    uint64            `json:"first"`
	Rows     int               `json:"rows"`
	Key      string            `json:"key"`
	Checksum uint32            `json:"checksum"` // of the array
	Written  batch.Time        `json:"written"`
}

func readRoot(ctx context.Context, b bucket.Bucket, p Point) (root, error) {
	text, err := readCompressed(ctx, b, p.Key())
	if err != nil {
		return root{}, err
	}
	return decodeRoot(text, p)
}

func decodeRoot(text []byte, p Point) (r root, err error) {
	err = json.Unmarshal(text, &r)
	misplaced := r.Cluster != p.Cluster || r.Time != p.Time || r.Index != p.Index
	switch {
	case r.Version > version:
		return root{}, fault.New(fault.NewerFormat, "a later release wrote the manifest %s; upgrade this program", p.Key())
	case err != nil, r.Version == 0, len(r.Head) < len("{}"), misplaced:
		return root{}, errDamaged(p.Key())
	}
	return r, nil
}

// read returns the part's JSON array.
func (p part) read(ctx context.Context, b bucket.Bucket) ([]byte, error) {
	text, err := readCompressed(ctx, b, p.Key)
	if err == nil && (crc32.Checksum(text, castagnoli) != p.Checksum || len(text) < len("[]")) {
		return nil, errDamaged(p.Key)
	}
	return text, err
}

func readCompressed(ctx context.Context, b bucket.Bucket, key string) ([]byte, error) {
	stored, err := bucket.ReadAll(ctx, b, key, maxSize)
	switch {
	case errors.Is(err, bucket.ErrMissing):
		return nil, missingError{fault.New(fault.Damaged,
			"%q is missing from the cold store; put it back, or use another point of \"backup list\"", key)}
	case err != nil:
		return nil, err
	}
	text, err := decoder.DecodeAll(stored, nil)
	if err != nil {
		return nil, errDamaged(key)
	}
	return text, nil
}

// missingError is both fault.Damaged and bucket.ErrMissing.
type missingError struct{ damage *fault.Error }

func (e missingError) Error() string   { return e.damage.Error() }
func (e missingError) Unwrap() []error { return []error{e.damage, bucket.ErrMissing} }

func errDamaged(key string) error {
	return fault.New(fault.Damaged,
		"%q in the cold store is damaged; put a copy back, or use another point of \"backup list\"", key)
}
