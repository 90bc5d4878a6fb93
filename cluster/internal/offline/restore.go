package offline

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/manifest"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Restore makes the founder's directory a stopped cluster of one, from the backup. It downloads no segment, and
// writes to the store only under the new cluster's id. url is what the new cluster calls the store.
func (b *Backup) Restore(ctx context.Context, f bootstrap.Founder, url string, now batch.Time) (model.Restored, error) {
	repairs, err := b.snapshotRepairs(ctx)
	if err != nil {
		return model.Restored{}, err
	}
	restored := model.Restored{From: b.Point.Cluster, Point: b.Point.Time.Std().UTC(), Recordings: []model.Recording{}}
	restored.Partial = b.Point.Partial
	var c *catalog.Catalog
	err = f.Found(func(cluster catalog.ClusterID, self catalog.MemberID) (*catalog.Catalog, error) {
		restored.Cluster = cluster
		c, restored.DroppedSnapshots = repair(b.Catalog.Restored(self, f.IDs.SpanJump(), now), repairs, now)
		c.ColdStore = catalog.ColdStore{URL: url, Adopted: now, Backup: catalog.Backup{Covers: now}}
		return c, b.borrow(ctx, cluster, c)
	})
	if err != nil {
		if neverStarts := f.CheckEmpty() == nil; neverStarts && restored.Cluster != "" {
			b.withdraw(ctx, restored.Cluster)
		}
		return model.Restored{}, err
	}
	for r := range c.Recordings.All() {
		restored.Recordings = append(restored.Recordings, rules.Describe(r))
	}
	return restored, nil
}

// repair applies mutations to a restored catalog, and returns the recordings that they have purged.
func repair(c *catalog.Catalog, mutations []catalog.Mutation, now batch.Time) (*catalog.Catalog, []model.RecordingID) {
	var purged []model.RecordingID
	apply := func(m catalog.Mutation) (err error) {
		m.Epoch, m.Time = c.Epoch.Number, now
		c, _, err = c.Apply(c.Index+1, m)
		return err
	}
	// A refusal changes nothing, and leaves a snapshot that a user has held, or whose messages are gone.
	for _, m := range mutations {
		if r := c.Recordings.Get(m.Recording); m.Purge && !r.Stopped {
			_ = apply(catalog.Mutation{Recording: r.ID, Stop: &catalog.Stop{Span: r.LastSpan().ID, At: r.Settled()}})
		}
		if apply(m) == nil && m.Purge {
			purged = append(purged, m.Recording)
		}
	}
	return c, purged
}

// borrow writes the new cluster's markers and first manifest, which keep the owners' collectors from the objects that
// it needs. A collector that has not seen them cannot have deleted those yet, if the source's manifest is still there.
func (b *Backup) borrow(ctx context.Context, cluster catalog.ClusterID, c *catalog.Catalog) error {
	owners := map[catalog.ClusterID]bool{b.Point.Cluster: true}
	for row := range c.Objects.All() {
		owners[row.Object.Cluster] = true
	}
	for _, owner := range slices.Sorted(maps.Keys(owners)) {
		marker, err := manifest.Borrow(ctx, b.bucket, cluster, owner)
		if err != nil {
			return err
		}
		if owner == b.Point.Cluster {
			c.ColdStore.Marker = marker
		}
	}
	now := c.ColdStore.Adopted
	first, err := manifest.NewWriter(b.bucket, cluster).Write(ctx, c, now)
	if err != nil {
		return err
	}
	c.ColdStore.Backup.Manifest = first.Key()

	stillThere, err := manifest.Exists(ctx, b.bucket, b.Point.Key())
	if err == nil && !stillThere {
		err = fault.New(fault.Conflict, "the backup of %s has expired during the restore; choose a later one",
			rules.FormatTime(b.Point.Time))
	}
	return err
}

// withdraw removes what a failed or interrupted restore has written, as far as the store lets it. Its manifest would
// otherwise keep the original's objects from ever being deleted.
func (b *Backup) withdraw(ctx context.Context, cluster catalog.ClusterID) {
	const limit = 10 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	var keys []string
	for entry, err := range b.bucket.List(ctx, string(cluster)+"/") {
		if err == nil {
			keys = append(keys, entry.Key)
		}
	}
	slices.Sort(keys)
	for _, key := range slices.Backward(keys) { // the manifest first, so that none is left without its parts
		if err := b.bucket.Delete(ctx, key); err != nil {
			return
		}
	}
}
