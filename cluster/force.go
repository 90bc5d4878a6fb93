package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/offline"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// ForceOptions are for ForceNewCluster.
type ForceOptions struct {
	// IgnoreColdStore goes on without asking whether the cluster's backup has more than the survivor.
	IgnoreColdStore bool
}

// ForceNewCluster turns the data directory of a stopped member into a new cluster of one, for when
// a majority is lost for good. The former members can no longer reach it. Each recording keeps what
// this member holds, with a possible loss noted after that, and is returned as it then is. It refuses
// if the cluster's newest backup has messages that the member lacks, or cannot be read.
//
// It uses config's DataDir and ColdStore, and its Name if the directory has lost its own. If it is
// interrupted, run it again.
func ForceNewCluster(ctx context.Context, config Config, options ForceOptions) (kept []model.Recording, err error) {
	survivor := bootstrap.Survivor{
		FS:      config.Env.fs(),
		IDs:     config.Env.ids(),
		DataDir: config.DataDir,
		Name:    config.Name,
		Address: cmp.Or(config.Listen, DefaultConfig().Listen),
		Now:     clock.New(config.Env.WallClock).Now(),
	}
	if !options.IgnoreColdStore {
		survivor.Approve = func(cluster catalog.ClusterID, c *catalog.Catalog, ends ledger.Ends) error {
			return config.checkBackupHasNoMore(ctx, cluster, c, ends)
		}
	}
	return survivor.Force()
}

func (c Config) checkBackupHasNoMore(
	ctx context.Context, cluster catalog.ClusterID, own *catalog.Catalog, ends ledger.Ends,
) error {
	const orIgnore = "or add --ignore-cold-store to go on with what this member has"
	store, err := c.openColdStore()
	switch {
	case err != nil:
		return err
	case store == nil && own.ColdStore.InUse():
		return fault.New(fault.Conflict, "the cluster's cold store may have more than this member; give --cold-store %s, %s",
			own.ColdStore.URL, orIgnore)
	case store == nil:
		return nil
	}
	// A manifest's key begins with its cluster's id, which serves if the directory has lost its own.
	backedUp, _, _ := strings.Cut(own.ColdStore.Backup.Manifest, "/")
	cluster = cmp.Or(cluster, catalog.ClusterID(backedUp))
	backup, err := offline.Open(ctx, store, offline.Choice{Cluster: cluster})
	noneExpected := backedUp == "" || catalog.ClusterID(backedUp) != cluster
	switch {
	case errors.Is(err, fault.NotFound) && noneExpected:
		return nil
	case err != nil:
		return fmt.Errorf("cannot tell whether the cold store has more than this member: %w; mend that, %s", err, orIgnore)
	}
	surplus := backup.Beyond(own, ends)
	if len(surplus) == 0 {
		return nil
	}
	first := surplus[0]
	return fault.New(fault.Conflict, "the cold store has more than this member in %d of its recordings, such as "+
		"positions %d..%d of recording %d (%q); use \"clusterctl restore\" with an empty directory instead, %s",
		len(surplus), first.First, first.End, first.Recording, first.Channel, orIgnore)
}
