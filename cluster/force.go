package cluster

import (
	"cmp"

	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// ForceNewCluster turns the data directory of a stopped member into a new cluster of one, for when
// a majority is lost for good. The former members can no longer reach it. Each recording keeps what
// this member holds, with a possible loss noted after that, and is returned as it then is.
//
// It uses config's DataDir, and its Name if the directory has lost its own. If it is interrupted,
// run it again.
func ForceNewCluster(config Config) (kept []model.Recording, err error) {
	survivor := bootstrap.Survivor{
		FS:      config.Env.fs(),
		IDs:     config.Env.ids(),
		DataDir: config.DataDir,
		Name:    config.Name,
		Address: cmp.Or(config.Listen, DefaultConfig().Listen),
		Now:     clock.New(config.Env.WallClock).Now(),
	}
	return survivor.Force()
}
