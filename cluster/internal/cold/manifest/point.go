// Package manifest keeps a cluster's catalog in the cold store. Each manifest is a point to restore to.
//
// A manifest has the catalog's head, and names the parts that have its rows. It shares with the manifest before it
// every part in which no row has changed. It is written last, so all that it names is there.
package manifest

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

// Point names a manifest: the catalog of a cluster after one entry, as it was written at a time.
type Point struct {
	Cluster catalog.ClusterID
	Time    batch.Time
	// Index is that entry's, or more if the store had later ones already. See Writer.Follow.
	Index catalog.Index
	// Partial means that some uploads were unfinished, so that the recordings do not all reach the same moment.
	Partial bool
}

const (
	pointName = "%020d-%020d"
	// partialMark is in the key, so that a listing tells it without reading thousands of manifests.
	partialMark = "-partial"
)

func (p Point) name() string {
	name := fmt.Sprintf(pointName, p.Index, p.Time)
	if p.Partial {
		name += partialMark
	}
	return name
}

// pointOf undoes Point.Key, and reports whether the key is a manifest's.
func pointOf(cluster catalog.ClusterID, key string) (p Point, ours bool) {
	p = Point{Cluster: cluster, Partial: strings.HasSuffix(key, partialMark)}
	_, err := fmt.Sscanf(strings.TrimPrefix(key, manifestsOf(cluster)), pointName, &p.Index, &p.Time)
	return p, err == nil && p.Key() == key
}

// Key is the manifest's name in the store.
func (p Point) Key() string { return manifestsOf(p.Cluster) + p.name() }

func manifestsOf(cluster catalog.ClusterID) string { return string(cluster) + "/manifests/" }

// List returns a cluster's points, the oldest catalog first. Their times rise too, except where a leader that had
// been deposed wrote late.
func List(ctx context.Context, b bucket.Bucket, cluster catalog.ClusterID) (points []Point, err error) {
	for entry, err := range b.List(ctx, manifestsOf(cluster)) {
		if err != nil {
			return nil, err
		}
		if p, ours := pointOf(cluster, entry.Key); ours {
			points = append(points, p)
		}
	}
	slices.SortFunc(points, func(a, b Point) int {
		return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Time, b.Time))
	})
	return points, nil
}

var clusterID = regexp.MustCompile(`^[0-9a-f]{16}$`)

// Clusters returns, in order, the clusters that have a folder in the store. One may have no manifest yet.
func Clusters(ctx context.Context, b bucket.Bucket) (clusters []catalog.ClusterID, err error) {
	folders, err := b.Folders(ctx, "")
	if err != nil {
		return nil, err
	}
	slices.Sort(folders)
	for _, name := range folders {
		if clusterID.MatchString(name) {
			clusters = append(clusters, catalog.ClusterID(name))
		}
	}
	return clusters, nil
}
