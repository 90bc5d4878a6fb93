package backup

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/manifest"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// An object is deleted only if it is older than the grace period, and is named neither by the catalog, nor by a
// manifest of this cluster, nor by one of a cluster that was restored from it. The order of the steps makes that hold
// while uploads, restores and changes of leader go on:
//
//  1. Expired manifests go first. A restore says what it borrows and then checks that its manifest is still there, so
//     either it fails, or step 4 finds it.
//  2. The objects are listed. Only those can be deleted.
//  3. The voters confirm the epoch. So no later leader has written any of them, and this one knows which it may enter.
//  4. The manifests are read. Any that is written later names only what step 3 has spared.

const (
	// A grace period has so many collections, since each one reads every manifest.
	collectionsPerGrace = 7
	// retryCollection is the longest pause after one that has failed, or has found objects to be lost.
	retryCollection = 10 * time.Minute
)

// keepCollecting begins early in each epoch, or a cluster whose leaders change daily would never collect.
func (l *leader) keepCollecting() {
	ctx := l.epoch.Context()
	usual := max(min(l.keeper.Grace/collectionsPerGrace, 24*time.Hour), l.keeper.Every)
	for pause, failedBefore := l.keeper.Every, false; wait.Sleep(ctx, pause); {
		if isUntouched(l.keeper.Store.Applied()) {
			continue
		}
		c := &collection{keeper: l.keeper, leader: l, due: map[string]bool{}}
		err := c.run(ctx)
		if err != nil && failedBefore {
			c.found.Unfinished = err.Error()
		}
		l.board.noteCollection(c.found)
		pause, failedBefore = usual, err != nil
		if err != nil || c.found.Lost > 0 {
			pause = min(usual, retryCollection)
		}
		if ctx.Err() == nil && (err != nil || c.deleted+c.found.Locked > 0) {
			l.keeper.Log.Info().Err(err).Int("deleted", c.deleted).Int("locked", c.found.Locked).
				Msg("collected what the cold store no longer needs")
		}
	}
}

// collection is one look at all of the cluster's objects.
type collection struct {
	keeper *Keeper
	leader *leader
	// due has the keys that are old enough to go, and are not known to be needed.
	due     map[string]bool
	sizes   map[string]int64
	deleted int
	found   api.Collection
}

func (c *collection) run(ctx context.Context) error {
	before, err := c.leader.epoch.Confirm(ctx)
	if err != nil {
		return err
	}
	if err := c.keeper.aboutStore(c.keeper.find(ctx, before.ColdStore.Marker, 0)); err != nil {
		return err
	}
	if err := c.expireManifests(ctx, before.ColdStore.Backup.Manifest); err != nil {
		return err
	}
	cutoff := c.keeper.Clock.ForAges().Std().Add(-c.keeper.Grace)
	if err := c.list(ctx, before, cutoff); err != nil {
		return err
	}
	if err := c.mend(ctx, before); err != nil {
		return err
	}
	if err := c.spareLive(ctx); err != nil {
		return err
	}
	if err := c.spareRestorable(ctx); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(c.due)) {
		if err := c.delete(ctx, key); err != nil {
			return err
		}
	}
	return c.keeper.Bucket.DropUnfinished(ctx, string(c.keeper.Self.Cluster())+"/", cutoff.Add(-stallLimit))
}

func (c *collection) expireManifests(ctx context.Context, newest string) error {
	points, err := manifest.List(ctx, c.keeper.Bucket, c.keeper.Self.Cluster())
	if err != nil {
		return err
	}
	slices.SortStableFunc(points, func(a, b manifest.Point) int { return cmp.Compare(a.Time, b.Time) })
	times := make([]batch.Time, len(points))
	for i, point := range points {
		times[i] = point.Time
	}
	for _, point := range points[:rules.ExpiredPoints(times, c.keeper.Clock.ForAges(), c.keeper.Grace)] {
		if point.Key() == newest {
			continue // those after it may be a deposed leader's
		}
		if err := c.delete(ctx, point.Key()); err != nil {
			return err
		}
	}
	return nil
}

// list notes the sizes of a catalog's objects and of the manifests' parts, and which of the cluster's other keys are
// old. It forgets the rest, since a grace period leaves thousands of replaced tails for each active recording.
func (c *collection) list(ctx context.Context, of *catalog.Catalog, cutoff time.Time) error {
	own := string(c.keeper.Self.Cluster())
	folders := map[string]bool{own + "/objects/": true, own + "/catalog/": true}
	c.sizes = map[string]int64{}
	for row := range of.Objects.All() {
		folders[string(row.Object.Cluster)+"/objects/"] = true
		c.sizes[row.Object.Key()] = 0
	}
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		for entry, err := range c.keeper.Bucket.List(ctx, folder) {
			if err != nil {
				return err
			}
			_, named := c.sizes[entry.Key]
			if named || folder == own+"/catalog/" {
				c.sizes[entry.Key] = entry.Size
			}
			if !named && strings.HasPrefix(folder, own+"/") && entry.Modified.Before(cutoff) {
				c.due[entry.Key] = true
			}
		}
	}
	return nil
}

// mend has the objects uploaded again that a catalog from before the listing names, and that the store has lost.
func (c *collection) mend(ctx context.Context, before *catalog.Catalog) error {
	for row := range before.Objects.All() {
		key := row.Object.Key()
		if c.sizes[key] == row.Object.Size {
			continue
		}
		c.keeper.Log.Warn().Str("object", key).Msg("the cold store has lost an object")
		var err error = fault.Conflict // as the catalog would say of the only copy, at the cost of an entry each time
		if r := c.keeper.Store.Applied().Recordings.Get(row.Recording); r == nil || !r.IsCold(row.First) {
			err = c.leader.commit(catalog.ColdChange{Missing: row.Number})
		}
		switch {
		case errors.Is(err, fault.Conflict):
			c.found.Lost++
			c.found.FirstLost = cmp.Or(c.found.FirstLost, key)
		case err != nil:
			return err
		}
	}
	return c.mendManifest(ctx, before.ColdStore.Backup.Manifest)
}

// mendManifest has a whole new manifest written if the store has lost any of the newest, since later ones share it.
func (c *collection) mendManifest(ctx context.Context, newest string) error {
	points, err := manifest.List(ctx, c.keeper.Bucket, c.keeper.Self.Cluster())
	if err != nil || newest == "" {
		return err
	}
	if at := slices.IndexFunc(points, func(p manifest.Point) bool { return p.Key() == newest }); at >= 0 {
		lostPart := false
		err = manifest.Needs(ctx, c.keeper.Bucket, points[at:at+1], func(key string) {
			lostPart = lostPart || strings.Contains(key, "/catalog/") && c.sizes[key] == 0
		})
		if !lostPart && !errors.Is(err, fault.Damaged) {
			return err
		}
	}
	if !c.leader.writing.Take(ctx) {
		return epoch.ErrEnded
	}
	c.leader.manifests.writer = nil
	c.leader.writing.Release()
	c.leader.board.request()
	return nil
}

func (c *collection) spare(key string) { delete(c.due, key) }

// spareLive spares what is in the catalog or on its way there.
func (c *collection) spareLive(ctx context.Context) error {
	for key := range c.leader.unentered.all() {
		c.spare(key)
	}
	// A round's manifest is of a catalog from a moment before, which may name what has been purged since.
	if !c.leader.writing.Take(ctx) {
		return epoch.ErrEnded
	}
	defer c.leader.writing.Release()
	now, err := c.leader.epoch.Confirm(ctx)
	if err != nil {
		return err
	}
	for _, named := range []*catalog.Catalog{now, c.leader.inHand.Load(), c.leader.moment.Load().current()} {
		for row := range named.Objects.All() {
			c.spare(row.Object.Key())
		}
	}
	return nil
}

// spareRestorable spares what a manifest names, of this cluster or of one that borrows from it.
func (c *collection) spareRestorable(ctx context.Context) error {
	if len(c.due) == 0 {
		return nil
	}
	borrowers, err := manifest.Borrowers(ctx, c.keeper.Bucket, c.keeper.Self.Cluster())
	if err != nil {
		return err
	}
	for _, cluster := range append(borrowers, c.keeper.Self.Cluster()) {
		points, err := manifest.List(ctx, c.keeper.Bucket, cluster)
		if err != nil {
			return err
		}
		if err := manifest.Needs(ctx, c.keeper.Bucket, points, c.spare); err != nil {
			return err
		}
	}
	// A cluster that is restored from a borrower meanwhile may need what that one has just let go.
	since, err := manifest.Borrowers(ctx, c.keeper.Bucket, c.keeper.Self.Cluster())
	if err == nil && !slices.Equal(since, borrowers) {
		return fault.New(fault.Unavailable, "a cluster was restored meanwhile")
	}
	return err
}

func (c *collection) delete(ctx context.Context, key string) error {
	err := c.keeper.Bucket.Delete(ctx, key)
	switch {
	case errors.Is(err, bucket.ErrLocked):
		c.found.Locked++
		return nil
	case err == nil:
		c.deleted++
	}
	return err
}
