package offline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

const objectsAtOnce = 4

// Verified is what reading a backup back has found.
type Verified struct {
	Cluster catalog.ClusterID `json:"cluster"`
	Point   time.Time         `json:"point"`

	Recordings int    `json:"recordings"`
	Messages   uint64 `json:"messages"`
	Objects    int    `json:"objects"`
	// Bytes is what the objects take in the store.
	Bytes    int64     `json:"bytes"`
	Problems []Problem `json:"problems"`
}

// Problem is a missing or damaged object, and the first position that cannot be read because of it.
type Problem struct {
	Recording catalog.RecordingID `json:"recording"`
	Position  batch.Position      `json:"position"`
	Message   string              `json:"message"`
}

// Size is what Verify has to read.
func (b *Backup) Size() (bytes int64) {
	for row := range b.Catalog.Objects.All() {
		bytes += row.Object.Size
	}
	return bytes
}

// Verify reads every object of the backup, and tells progress how many bytes it has read. It goes on after damage,
// and fails only if the store does.
func (b *Backup) Verify(ctx context.Context, progress func(bytes int64)) (Verified, error) {
	found := Verified{
		Cluster: b.Point.Cluster, Point: b.Point.Time.Std().UTC(),
		Recordings: b.Catalog.Recordings.Len(), Problems: []Problem{},
	}
	for r := range b.Catalog.Recordings.All() {
		found.Messages += uint64(r.Settled() - r.Start)
		if gap := b.Catalog.Objects.Reach(r.ID, r.Start); gap < r.Settled() {
			found.Problems = append(found.Problems, Problem{r.ID, gap, errNoObject(r.ID, gap).Message})
		}
	}

	var mu sync.Mutex
	group, reading := errgroup.WithContext(ctx)
	group.SetLimit(objectsAtOnce)
	for row := range b.Catalog.Objects.All() {
		if reading.Err() != nil {
			break
		}
		group.Go(func() error {
			err := b.objects.Verify(reading, row.Object)
			if err != nil && !errors.Is(err, fault.Damaged) {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				damage := fault.From(err, fault.Damaged)
				found.Problems = append(found.Problems, Problem{row.Recording, *damage.Position, damage.Message})
			}
			found.Objects++
			found.Bytes += row.Object.Size
			progress(found.Bytes)
			return nil
		})
	}
	err := cmp.Or(group.Wait(), ctx.Err())
	slices.SortFunc(found.Problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Recording, b.Recording), cmp.Compare(a.Position, b.Position))
	})
	return found, err
}
