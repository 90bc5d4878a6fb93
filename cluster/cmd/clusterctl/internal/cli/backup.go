package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() {
	register("", backupCommand)
	register("backup", forgetStoreCommand)
}

func backupCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup", GroupID: sectionOperate, Args: arguments,
		Short: "Back the cluster up to its cold store now",
		Long: `Return once all that was committed before now is in the cold store, under a manifest that
"restore" can start from. Members that have --cold-store also do that by themselves, every minute.`,
		Example: "  clusterctl backup\n  clusterctl backup --json",
	}
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		// The total is not known at first, and changes with the leader.
		const steps = 1000
		advance, finish := a.progress("backing up", steps)
		point, err := c.Backup(ctx, func(p client.BackupProgress) {
			advance(int64((steps - 1) * p.Uploaded / max(p.Total, 1)))
		})
		finish()
		if err != nil {
			return err
		}
		return report(a, point, func(p page) {
			p.linef("all that was committed before %s is in %s", point.Covers.Format(time.RFC3339), point.Store)
			p.linef("manifest %s", point.Manifest)
		})
	})
	return cmd
}

func forgetStoreCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "forget", Args: arguments,
		Short: "Go on without the cold store that the cluster has used",
		Long: `Make the cluster forget what it has uploaded, for when its store is lost or no longer wanted.
If the members have a cold store, they then upload everything to that. Nothing is deleted, and it is
refused while any message is only in the store.`,
		Example: "  clusterctl backup forget --yes",
	}
	confirm := a.confirmation(cmd)
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		if err := confirm.ask(ctx, "make the cluster forget what it has backed up"); err != nil {
			return err
		}
		if err := c.ForgetColdStore(ctx); err != nil {
			return err
		}
		return report(a, struct{}{}, func(p page) {
			p.linef("the cluster has forgotten its cold store; if the members have one, \"clusterctl backup\" fills it")
		})
	})
	return cmd
}

// backupLine is for a status.
func backupLine(b client.BackupStatus) string {
	line := fmt.Sprintf("backed up %s ago to %s", age(time.Duration(b.AgeSeconds)*time.Second), b.Store)
	if b.Covers.IsZero() {
		line = "not yet backed up to " + b.Store
	}
	if b.LockedObjects > 0 {
		line += fmt.Sprintf(", where locks keep %s from deletion", plural(b.LockedObjects, "old object"))
	}
	return line
}
