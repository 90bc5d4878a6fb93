package manifest

import (
	"context"
	"iter"
	"maps"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

// unordered lists in no order, as Amazon's directory buckets do.
type unordered struct{ bucket.Bucket }

func (b unordered) List(ctx context.Context, prefix string) iter.Seq2[bucket.Entry, error] {
	return maps.All(maps.Collect(b.Bucket.List(ctx, prefix)))
}

func TestTheNewestPointComesLastHoweverTheStoreLists(t *testing.T) {
	b := newBackedUp(t, 0)
	var written []Point
	for range 20 {
		b.add()
		p, _ := b.write()
		written = append(written, p)
	}
	if listed, err := List(t.Context(), unordered{b.memory}, ours); err != nil || !slices.Equal(listed, written) {
		t.Errorf("the points are %v, %v", listed, err)
	}
}
