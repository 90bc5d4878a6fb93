package manifest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"sort"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

const (
	// A part ends at so many rows or bytes. One of fewer than smallPart rows is joined to a neighbour that changes.
	partRows  = 512
	partBytes = 1 << 20
	smallPart = partRows / 2
	// sharedFor bounds how many manifests one lost part can spoil.
	sharedFor = 24 * time.Hour
)

// Writer writes a cluster's manifests. It is for one goroutine.
type Writer struct {
	bucket  bucket.Bucket
	cluster catalog.ClusterID
	least   catalog.Index // see Follow

	// The catalog and the parts of the last manifest.
	previous *catalog.Catalog
	parts    map[catalog.TableName][]part
}

// NewWriter returns a writer whose first manifest shares nothing.
func NewWriter(b bucket.Bucket, cluster catalog.ClusterID) *Writer {
	return &Writer{bucket: b, cluster: cluster, previous: &catalog.Catalog{}}
}

// Follow puts the writer's points after those that the store has, which must not include a later leader's. A cluster
// that has gone back to older copies of its directories gives out indexes again, and the points of the history that it
// has undone would otherwise pass for the newest.
func (w *Writer) Follow(points []Point) {
	if len(points) > 0 {
		w.least = points[len(points)-1].Index + 1
	}
}

// Write stores a catalog, all of whose objects must be in the store. It costs what has changed since the last call.
func (w *Writer) Write(ctx context.Context, c *catalog.Catalog, now batch.Time) (Point, error) {
	return w.write(ctx, c, now, false)
}

// WritePartial is Write for a catalog whose uploads are unfinished.
func (w *Writer) WritePartial(ctx context.Context, c *catalog.Catalog, now batch.Time) (Point, error) {
	return w.write(ctx, c, now, true)
}

func (w *Writer) write(ctx context.Context, c *catalog.Catalog, now batch.Time, partial bool) (Point, error) {
	index := max(c.Index, w.least)
	d := newDraft(w.bucket, Point{Cluster: w.cluster, Time: now, Index: index, Partial: partial})
	head := (&catalog.Catalog{Head: c.Head}).Encode()
	manifest := root{Version: version, Cluster: w.cluster, Time: now, Index: index, Format: c.Format(), Head: head[1:]}

	parts := map[catalog.TableName][]part{}
	for _, table := range c.LastingTables(w.previous) {
		written, err := d.writeTable(ctx, table, w.parts[table.Name])
		if err != nil {
			return Point{}, err
		}
		parts[table.Name] = written
		manifest.Parts = append(manifest.Parts, written...)
	}

	text, _ := json.Marshal(manifest) // it holds nothing that JSON cannot
	if err := d.put(ctx, d.point.Key(), text); err != nil {
		// It may be there all the same. It is then the newest, and only the newest is sure to keep its parts.
		w.previous, w.parts = &catalog.Catalog{}, nil
		return Point{}, err
	}
	w.previous, w.parts = c, parts
	return d.point, nil
}

// draft is a manifest that is being written.
type draft struct {
	bucket  bucket.Bucket
	encoder *zstd.Encoder
	point   Point
	written int // parts
}

func newDraft(b bucket.Bucket, p Point) *draft {
	encoder, _ := zstd.NewWriter(nil, // these options are valid
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(partBytes))
	return &draft{bucket: b, encoder: encoder, point: p}
}

func (d *draft) put(ctx context.Context, key string, text []byte) error {
	return d.bucket.Put(ctx, key, bytes.NewReader(d.encoder.EncodeAll(text, nil)))
}

// writeTable returns a table's parts: the old ones that can be shared, and new ones for each run of the others.
func (d *draft) writeTable(ctx context.Context, table catalog.LastingTable, old []part) (parts []part, err error) {
	if len(old) == 0 {
		return d.writeRange(ctx, table, 0, math.MaxUint64)
	}
	stale := staleParts(table, old, d.point.Time)
	for i := 0; i < len(old); {
		if !stale[i] {
			parts = append(parts, old[i])
			i++
			continue
		}
		from, below := old[i].First, uint64(math.MaxUint64)
		if i == 0 {
			from = 0
		}
		for i < len(old) && stale[i] {
			i++
		}
		if i < len(old) {
			below = old[i].First
		}
		written, err := d.writeRange(ctx, table, from, below)
		if err != nil {
			return nil, err
		}
		parts = append(parts, written...)
	}
	return parts, nil
}

// staleParts says which parts are to be written again.
func staleParts(table catalog.LastingTable, parts []part, now batch.Time) []bool {
	stale := make([]bool, len(parts))
	for key := range table.Changed {
		after := sort.Search(len(parts), func(i int) bool { return parts[i].First > key })
		stale[max(after-1, 0)] = true
	}
	for i, p := range parts {
		// Rows come and go at a table's end, which would otherwise leave a trail of tiny parts.
		leftBehind := p.Rows < smallPart && i+1 < len(parts) && stale[i+1]
		stale[i] = stale[i] || leftBehind || time.Duration(now-p.Written) > sharedFor
	}
	return stale
}

func (d *draft) writeRange(ctx context.Context, table catalog.LastingTable, from, below uint64) ([]part, error) {
	var parts []part
	var text []byte
	next := part{Table: table.Name, Written: d.point.Time}
	flush := func() error {
		if next.Rows == 0 {
			return nil
		}
		text[0] = '[' // in place of the first comma
		text = append(text, ']')
		d.written++
		next.Key = fmt.Sprintf("%s/catalog/%s-%d", d.point.Cluster, d.point.name(), d.written)
		next.Checksum = crc32.Checksum(text, castagnoli)
		parts = append(parts, next)
		err := d.put(ctx, next.Key, text)
		text, next.Rows = text[:0], 0
		return err
	}
	for key, row := range table.From(from) {
		if key >= below {
			break
		}
		if next.Rows == 0 {
			next.First = key
		}
		next.Rows++
		text = append(append(text, ','), row...)
		if next.Rows == partRows || len(text) >= partBytes {
			if err := flush(); err != nil {
				return nil, err
			}
		}
	}
	err := flush()
	return parts, err
}
