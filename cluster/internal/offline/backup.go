// Package offline works on a cold store with no cluster: it lists, replays and verifies a backup, and restores one.
package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/manifest"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/object"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// Choice selects one of a store's points. The zero value is the newest of its only cluster.
type Choice struct {
	Cluster catalog.ClusterID
	// At, if set, chooses the newest point that was written by then.
	At *batch.Time
}

// Backup is one point of a store.
type Backup struct {
	Point manifest.Point
	// Catalog ends each recording where its objects do.
	Catalog *catalog.Catalog

	written *catalog.Catalog // as the cluster had it
	chosen  bool             // by its time, rather than for being the newest
	bucket  bucket.Bucket
	objects *object.Store
}

// Open reads the catalog of the chosen point.
func Open(ctx context.Context, b bucket.Bucket, choice Choice) (*Backup, error) {
	histories, err := Histories(ctx, b, choice.Cluster)
	if err != nil {
		return nil, err
	}
	history, err := onlyOne(histories)
	if err != nil {
		return nil, err
	}
	point, err := history.pointAt(choice.At)
	if err != nil {
		return nil, err
	}
	written, err := manifest.Read(ctx, b, point)
	if err != nil {
		return nil, err
	}
	c, err := written.AsUploaded()
	if err != nil {
		return nil, fault.New(fault.Damaged, "the manifest %s is damaged: %v", point.Key(), err)
	}
	return &Backup{
		Point: point, Catalog: c, written: written, chosen: choice.At != nil, bucket: b, objects: object.NewStore(b),
	}, nil
}

// Covers is a time before which the point has all that was committed. It lies before the point's own time by as long
// as the uploads took, and is zero if the cluster's first backup was not finished.
func (b *Backup) Covers() batch.Time { return b.written.ColdStore.Backup.Covers }

// History is the points of one cluster.
type History struct {
	Cluster catalog.ClusterID
	// Points is never empty, and has the oldest first.
	Points []manifest.Point
	// RestoredFrom lists the clusters whose objects it has borrowed.
	RestoredFrom []catalog.ClusterID
	// Untouched is set for a restored cluster that has only the point which its restore wrote.
	Untouched bool
}

// Histories returns the clusters that have a point in a store, or the one that is named. There is at least one.
func Histories(ctx context.Context, b bucket.Bucket, only catalog.ClusterID) (histories []History, err error) {
	clusters, err := manifest.Clusters(ctx, b)
	if err != nil {
		return nil, err
	}
	for _, cluster := range clusters {
		if only != "" && cluster != only {
			continue
		}
		history, err := historyOf(ctx, b, cluster)
		if err != nil {
			return nil, err
		}
		if len(history.Points) > 0 {
			histories = append(histories, history)
		}
	}
	switch {
	case histories == nil && only != "":
		return nil, fault.New(fault.NotFound,
			"the store has no backup of cluster %q; \"backup list --store URL\" shows what it has", only)
	case histories == nil:
		return nil, fault.New(fault.NotFound,
			"the store holds no backup; give the URL that the members have as --cold-store")
	}
	return histories, nil
}

func historyOf(ctx context.Context, b bucket.Bucket, cluster catalog.ClusterID) (h History, err error) {
	h.Cluster = cluster
	if h.Points, err = manifest.List(ctx, b, cluster); err != nil {
		return h, err
	}
	if h.RestoredFrom, err = manifest.Lenders(ctx, b, cluster); err != nil {
		return h, err
	}
	if h.RestoredFrom == nil || len(h.Points) != 1 {
		return h, nil
	}
	head, err := manifest.ReadHead(ctx, b, h.Points[0])
	if errors.Is(err, fault.Damaged) {
		return h, nil // whoever chooses it is told
	}
	h.Untouched = head.ColdStore.Adopted == h.Points[0].Time
	return h, err
}

// onlyOne never guesses between clusters, but passes over a restore that has added nothing to its source.
func onlyOne(all []History) (History, error) {
	present := func(cluster catalog.ClusterID) bool {
		return slices.ContainsFunc(all, func(h History) bool { return h.Cluster == cluster })
	}
	candidates := slices.DeleteFunc(slices.Clone(all), func(h History) bool {
		return h.Untouched && slices.ContainsFunc(h.RestoredFrom, present)
	})
	if len(candidates) == 1 {
		return candidates[0], nil
	}
	var described []string
	for _, h := range all {
		described = append(described, h.String())
	}
	return History{}, fault.New(fault.Invalid, "the store holds %d clusters: %s; choose one with --from-cluster ID",
		len(all), strings.Join(described, "; "))
}

func (h History) String() string {
	text := fmt.Sprintf("%s, last backed up at %s", h.Cluster, rules.FormatTime(h.Points[len(h.Points)-1].Time))
	for _, source := range h.RestoredFrom {
		text += fmt.Sprintf(", restored from %s", source)
	}
	return text
}

func (h History) pointAt(at *batch.Time) (manifest.Point, error) {
	for _, point := range slices.Backward(h.Points) {
		if at == nil || point.Time <= *at {
			return point, nil
		}
	}
	return manifest.Point{}, fault.New(fault.NotFound,
		"cluster %s has no backup as old as %s; its oldest is of %s",
		h.Cluster, rules.FormatTime(*at), rules.FormatTime(h.Points[0].Time))
}
