package cli

import (
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func init() { register("", restoreCommand) }

func restoreCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore", GroupID: sectionOperate, Args: arguments,
		Short: "Make a new cluster from a backup",
		Long: `Make an empty directory a stopped cluster of one, with a new identity, from a backup in a cold store.
Start it with the same store, and then let others join it.

It has the backup's ids, positions, times, producers, holds, consumers and snapshots, and this prints
where each recording ends. The messages stay in the store, so a restore takes seconds at any size.
It changes nothing of the original's, which may go on running.

` + timeHelp,
		Example: `  clusterctl restore --store s3://archive/orders --data /var/lib/tapedeck --name n1
  clusterctl restore --store file:///mnt/backup --data ./drill --name n1 --at "2026-03-02 09:30"`,
	}
	store := newStoreFlags(cmd, "restore from")
	var config cluster.Config
	cmd.Flags().StringVar(&config.DataDir, "data", "", "the new member's data directory, `DIR`, which must be empty")
	cmd.Flags().StringVar(&config.Name, "name", "", "the new member's `NAME`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if store.url == "" || config.DataDir == "" || config.Name == "" {
			return usagef("restore needs --store URL, --data DIR and --name NAME")
		}
		if _, err := store.bucket(); err != nil {
			return err
		}
		config.ColdStore, config.ColdStoreRole = store.url, store.role
		options := cluster.RestoreOptions{At: store.at, Cluster: catalog.ClusterID(store.cluster)}
		restored, err := cluster.Restore(cmd.Context(), config, options)
		if err != nil {
			return err
		}
		err = report(a, restored, func(p page) { describeRestored(p, restored) })
		a.notef("Next: \"clusterctl serve --name %s --data %s --cold-store %s\", and then add members with empty "+
			"data directories, the same --cold-store, and --join.", config.Name, config.DataDir, store.url)
		return err
	}
	return cmd
}

func describeRestored(p page, restored model.Restored) {
	const shown = 20
	p.linef("cluster %s is restored from the backup of cluster %s at %s, with %s", restored.Cluster, restored.From,
		restored.Point.Format(time.RFC3339), plural(len(restored.Recordings), "recording"))
	if restored.Partial {
		p.linef("that point is partial: some recordings end at an earlier moment than others; " +
			"--at chooses another of \"backup list\"")
	}
	// Every active recording is named, since those are what the backup has cut short.
	stopped := 0
	for _, r := range slices.Backward(restored.Recordings) {
		if r.Next != 0 || isSnapshot(r) {
			continue
		}
		if r.State == client.RecordingStopped {
			stopped++
		}
		if r.State != client.RecordingStopped || stopped <= shown {
			p.linef("%s is %s, and ends at position %d", title(r), r.State, r.End)
		}
	}
	if stopped > shown {
		p.linef("--json has the ends of %s more", plural(stopped-shown, "stopped recording"))
	}
	for _, id := range restored.DroppedSnapshots {
		p.linef("the snapshot in recording %d is left out, since the backup lacks some of it or its messages", id)
	}
}
