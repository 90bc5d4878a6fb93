package backup

import (
	"context"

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
	// current is the catalog entry that noted the manifest, if no other came in between.
	current catalog.Index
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
		*last = manifests{writer: manifest.NewWriter(l.Bucket, l.Self.Cluster()), marker: c.ColdStore.Marker}
	}
	if c.Index == last.current {
		return nil
	}
	point, err := last.writer.Write(ctx, c, l.Clock.Now())
	if err != nil {
		last.writer = nil
		return fault.New(fault.Unavailable, "%s cannot write a manifest to %s: %v", l.Self.Name, l.URL, err)
	}
	backup := catalog.Backup{Manifest: point.Key(), Covers: max(covers, c.ColdStore.Backup.Covers)}
	change := catalog.ColdChange{Backup: &backup, Marker: last.marker}
	noted, err := l.epoch.Propose(ctx, catalog.Mutation{Cold: &change})
	if err == nil && noted.Index == c.Index+1 {
		last.current = noted.Index
	}
	return err
}
