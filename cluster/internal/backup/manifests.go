package backup

import (
	"context"
	"reflect"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/manifest"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
)

// manifests is what a leader remembers of the last manifest that it wrote.
type manifests struct {
	writer *manifest.Writer // nil if the next one may share nothing with it
	marker string           // of the store that has it
	// catalog is what it has, once the cluster knows of it.
	catalog *catalog.Catalog
	partial bool
}

// writeManifest makes a catalog a restore point, unless nothing has changed since the last. covers is the time before
// which it has all that was committed, or zero if it lacks some of what its round was to upload.
func (l *leader) writeManifest(ctx context.Context, c *catalog.Catalog, covers batch.Time) error {
	if !l.writing.Take(ctx) {
		return epoch.ErrEnded
	}
	defer l.writing.Release()
	last := &l.manifests
	if last.writer == nil || last.marker != c.ColdStore.Marker {
		writer, err := l.newWriter(ctx)
		if err != nil {
			return err
		}
		*last = manifests{writer: writer, marker: c.ColdStore.Marker}
	}
	write, partial := last.writer.Write, covers == 0
	if partial {
		write = last.writer.WritePartial
	}
	becomesWhole := last.partial && !partial
	if last.catalog != nil && restoresAlike(last.catalog, c) && !becomesWhole {
		return nil
	}
	point, err := write(ctx, c, l.keeper.Clock.Now())
	if err != nil {
		last.writer = nil
		return fault.New(fault.Unavailable, "%s cannot write a manifest to %s: %v",
			l.keeper.Self.Name, l.keeper.URL, err)
	}
	backup := catalog.Backup{Manifest: point.Key(), Covers: max(covers, c.ColdStore.Backup.Covers)}
	change := catalog.ColdChange{Backup: &backup, Marker: last.marker}
	last.catalog = nil
	if err := l.commit(change); err != nil {
		return err
	}
	last.catalog, last.partial = c, partial
	return nil
}

// newWriter confirms the epoch after the listing, so that a deposed leader's points never follow its successor's.
func (l *leader) newWriter(ctx context.Context) (*manifest.Writer, error) {
	points, err := manifest.List(ctx, l.keeper.Bucket, l.keeper.Self.Cluster())
	if err != nil {
		return nil, l.keeper.aboutStore(err)
	}
	if _, err := l.epoch.Confirm(ctx); err != nil {
		return nil, err
	}
	writer := manifest.NewWriter(l.keeper.Bucket, l.keeper.Self.Cluster())
	writer.Follow(points)
	return writer, nil
}

// restoresAlike reports whether two catalogs differ only in their index and their note of the newest manifest.
func restoresAlike(earlier, later *catalog.Catalog) bool {
	for _, table := range later.LastingTables(earlier) {
		for range table.Changed {
			return false
		}
	}
	head := later.Head
	head.Index, head.ColdStore.Backup = earlier.Index, earlier.ColdStore.Backup
	return reflect.DeepEqual(head, earlier.Head)
}
