package manifest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

const partsAtOnce = 8

// Read returns a point's catalog as it was written, which is without outcomes and events. Its recordings may reach
// beyond their objects. A manifest or part that is missing or damaged is fault.Damaged.
func Read(ctx context.Context, b bucket.Bucket, p Point) (*catalog.Catalog, error) {
	manifest, err := readRoot(ctx, b, p)
	if err != nil {
		return nil, err
	}
	snapshot := &snapshotReader{ctx: ctx, bucket: b, parts: manifest.Parts}
	snapshot.text.WriteByte(byte(manifest.Format))
	snapshot.text.Write(bytes.TrimSuffix(manifest.Head, []byte("}")))
	c, err := catalog.ReadSnapshot(snapshot, nil)
	if snapshot.failure != nil {
		return nil, snapshot.failure
	}
	if err != nil {
		return nil, fmt.Errorf("the manifest %s: %w", p.Key(), err)
	}
	return c, nil
}

// snapshotReader joins a manifest's parts into what Catalog.WriteSnapshot would have written, a few at a time.
type snapshotReader struct {
	ctx     context.Context
	bucket  bucket.Bucket
	parts   []part
	table   catalog.TableName // whose array is open
	text    bytes.Buffer
	ended   bool
	failure error
}

func (r *snapshotReader) Read(into []byte) (int, error) {
	if r.text.Len() == 0 && !r.ended && r.failure == nil {
		r.failure = r.fetch()
	}
	if r.failure != nil {
		return 0, r.failure
	}
	if r.text.Len() == 0 {
		return 0, io.EOF
	}
	return r.text.Read(into)
}

func (r *snapshotReader) fetch() error {
	next := r.parts[:min(len(r.parts), partsAtOnce)]
	r.parts = r.parts[len(next):]
	arrays, err := readParts(r.ctx, r.bucket, next)
	if err != nil {
		return err
	}
	for i, array := range arrays {
		if table := next[i].Table; table != r.table {
			r.closeArray()
			fmt.Fprintf(&r.text, ",%q:[", table)
			r.table = table
		} else {
			r.text.WriteByte(',')
		}
		r.text.Write(array[1 : len(array)-1])
	}
	if r.ended = len(r.parts) == 0; r.ended {
		r.closeArray()
		r.text.WriteByte('}')
	}
	return nil
}

func (r *snapshotReader) closeArray() {
	if r.table != "" {
		r.text.WriteByte(']')
	}
}

func readParts(ctx context.Context, b bucket.Bucket, parts []part) ([][]byte, error) {
	arrays := make([][]byte, len(parts))
	var group errgroup.Group
	for i, p := range parts {
		group.Go(func() (err error) {
			arrays[i], err = p.read(ctx, b)
			return err
		})
	}
	return arrays, group.Wait()
}

// Needs gives each the key of every part and object that some points name, perhaps more than once. It reads a part
// that they share only once. After an error the keys are not all there, and nothing may be deleted.
func Needs(ctx context.Context, b bucket.Bucket, points []Point, each func(key string)) error {
	var before map[string]bool // the parts of the point before, which is the only one to share any
	for _, p := range points {
		manifest, err := readRoot(ctx, b, p)
		if err != nil {
			return err
		}
		named := map[string]bool{}
		var unread []part
		for _, part := range manifest.Parts {
			named[part.Key] = true
			if before[part.Key] {
				continue
			}
			each(part.Key)
			if part.Table == catalog.ObjectTable {
				unread = append(unread, part)
			}
		}
		if err := objectsIn(ctx, b, unread, each); err != nil {
			return err
		}
		before = named
	}
	return nil
}

func objectsIn(ctx context.Context, b bucket.Bucket, parts []part, each func(key string)) error {
	for some := range slices.Chunk(parts, partsAtOnce) {
		arrays, err := readParts(ctx, b, some)
		if err != nil {
			return err
		}
		for i, array := range arrays {
			var rows []catalog.ObjectRow
			decoder := json.NewDecoder(bytes.NewReader(array))
			decoder.DisallowUnknownFields() // a later release may have put another into the key
			if err := decoder.Decode(&rows); err != nil {
				return fmt.Errorf("%q is from a later release, or damaged: %w", some[i].Key, err)
			}
			for _, row := range rows {
				each(row.Object.Key())
			}
		}
	}
	return nil
}

// ReadHead returns the head of a point's catalog, with one request.
func ReadHead(ctx context.Context, b bucket.Bucket, p Point) (head catalog.Head, err error) {
	manifest, err := readRoot(ctx, b, p)
	if err == nil && json.Unmarshal(manifest.Head, &head) != nil {
		err = errDamaged(p.Key())
	}
	return head, err
}
