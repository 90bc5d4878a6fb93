package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/offline"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// RestoreOptions choose the backup to restore. The zero value is the newest one of the store's only cluster.
type RestoreOptions struct {
	// At, unless zero, chooses the newest backup that was written by then.
	At time.Time
	// Cluster is the original's id. It is needed if the store holds several.
	Cluster catalog.ClusterID
}

// Restore makes an empty data directory a stopped cluster of one, with a new identity, from a backup. The messages
// stay in the store, so the member must be run with the same one. Nothing of the original's is changed.
//
// It uses config's DataDir, Name and ColdStore. If it is interrupted, run it again.
func Restore(ctx context.Context, config Config, options RestoreOptions) (model.Restored, error) {
	founder := bootstrap.Founder{
		FS:      config.Env.fs(),
		IDs:     config.Env.ids(),
		DataDir: config.DataDir,
		Name:    config.Name,
		Address: cmp.Or(config.Listen, DefaultConfig().Listen),
	}
	store, err := config.openColdStore()
	switch {
	case err != nil:
		return model.Restored{}, err
	case store == nil || config.DataDir == "":
		return model.Restored{}, invalid("a restore needs a cold store and a data directory")
	}
	if err := cmp.Or(rules.CheckMemberName(config.Name), founder.CheckEmpty()); err != nil {
		return model.Restored{}, err
	}
	choice := offline.Choice{Cluster: options.Cluster}
	if !options.At.IsZero() {
		choice.At = new(wire.TimeOf(options.At))
	}
	backup, err := offline.Open(ctx, store, choice)
	if err != nil {
		return model.Restored{}, err
	}
	return backup.Restore(ctx, founder, config.ColdStore, clock.New(config.Env.WallClock).Now())
}
