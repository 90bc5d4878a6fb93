package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/offline"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

func init() { register("backup", backupListCommand, backupVerifyCommand) }

const ownStoreHelp = `Without --store, it asks the cluster where its store is. Either way it reads the store from this
machine, with the key in the AWS_ variables or files here.`

// inOwnStore runs an action on the store that --store names, or else on the running cluster's.
func (a *app) inOwnStore(s *storeFlags, do func(context.Context) error) action {
	return func(cmd *cobra.Command, args []string) error {
		if s.given() {
			return do(cmd.Context())
		}
		return a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			status, err := c.Status(ctx)
			switch {
			case err != nil:
				return fmt.Errorf("%w; --store URL needs no cluster", err)
			case status.Backup == nil:
				return errors.New("the cluster names no cold store; start its members with --cold-store, or give --store URL")
			}
			s.url, s.cluster = status.Backup.Store, cmp.Or(s.cluster, string(status.ClusterID))
			return do(ctx)
		})(cmd, args)
	}
}

// restorePoint is a row of "backup list".
type restorePoint struct {
	Cluster      catalog.ClusterID   `json:"cluster"`
	Time         time.Time           `json:"time"`
	Manifest     string              `json:"manifest"`
	Partial      bool                `json:"partial,omitempty"`
	RestoredFrom []catalog.ClusterID `json:"restored_from,omitempty"`
}

func backupListCommand(a *app) *cobra.Command {
	const shownOfEach = 20
	cmd := &cobra.Command{
		Use: "list", Args: arguments,
		Short: "Show the points that a cluster can be restored to",
		Long: `Show the points that a cluster can be restored to, the newest last. Give a point's time to "restore --at".
The table has the newest 20 of each cluster, unless you ask for all. JSON has all.
A partial point was written while uploads were unfinished, so its recordings are not all of one moment.

` + ownStoreHelp,
		Example: "  clusterctl backup list\n  clusterctl backup list --store s3://archive/orders --at 2d",
	}
	store := newStoreFlags(cmd, "list")
	cmd.Flags().Lookup("at").Usage = "only points from this time or before"
	all := cmd.Flags().Bool("all", false, "show every point")
	cmd.RunE = a.inOwnStore(store, func(ctx context.Context) error {
		opened, err := store.bucket()
		if err != nil {
			return err
		}
		histories, err := offline.Histories(ctx, opened, catalog.ClusterID(store.cluster))
		if err != nil {
			return err
		}
		points, hidden := []restorePoint{}, 0
		for _, history := range histories {
			some := pointsOf(history, store.at)
			if older := len(some) - shownOfEach; older > 0 && !*all && !a.json {
				some, hidden = some[older:], hidden+older
			}
			points = append(points, some...)
		}
		err = report(a, points, func(p page) { pointTable(p, points) })
		if err == nil && hidden > 0 {
			a.notef("(%s not shown; add --all, or --at TIME)", plural(hidden, "older point"))
		}
		return err
	})
	return cmd
}

func pointsOf(history offline.History, upTo time.Time) (points []restorePoint) {
	for _, p := range history.Points {
		if upTo.IsZero() || p.Time <= wire.TimeOf(upTo) {
			points = append(points, restorePoint{p.Cluster, p.Time.Std().UTC(), p.Key(), p.Partial, history.RestoredFrom})
		}
	}
	return points
}

func pointTable(p page, points []restorePoint) {
	anyRestored := slices.ContainsFunc(points, func(point restorePoint) bool { return point.RestoredFrom != nil })
	header := []string{"CLUSTER", "TIME", "AGE", "STATE"}
	if anyRestored {
		header = append(header, "RESTORED FROM")
	}
	p.row(header...)
	for _, point := range points {
		// Every digit is there, so that the time chooses this very point.
		row := []string{string(point.Cluster), point.Time.Format("2006-01-02T15:04:05.000000000Z"), age(time.Since(point.Time))}
		state := "whole"
		if point.Partial {
			state = "partial"
		}
		row = append(row, state)
		for _, source := range point.RestoredFrom {
			row = append(row, string(source))
		}
		p.row(row...)
	}
}

func backupVerifyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify", Args: arguments,
		Short: "Read a backup back, and check every message in it",
		Long: `Download the newest backup, or the one that --at chooses, and check every checksum in it.
The exit code is 0 only if all of it is there and sound.

` + ownStoreHelp,
		Example: "  clusterctl backup verify\n  clusterctl backup verify --store s3://archive/orders --at 1d",
	}
	store := newStoreFlags(cmd, "check")
	cmd.RunE = a.inOwnStore(store, func(ctx context.Context) error {
		backup, err := store.open(ctx)
		if err != nil {
			return err
		}
		advance, finish := a.progress("verifying", backup.Size())
		found, err := backup.Verify(ctx, advance)
		finish()
		if err != nil {
			return err
		}
		err = report(a, found, func(p page) {
			for _, problem := range found.Problems {
				p.linef("recording %d: %s", problem.Recording, problem.Message)
			}
			if len(found.Problems) == 0 {
				p.linef("the backup of %s is sound: %s in %s, which take %s in %s", found.Point.Format(time.RFC3339),
					plural(found.Messages, "message"), plural(found.Recordings, "recording"),
					size(found.Bytes), plural(found.Objects, "object"))
			}
		})
		if err == nil && len(found.Problems) > 0 {
			return fault.New(fault.Damaged, "the backup has %s", plural(len(found.Problems), "missing or damaged object"))
		}
		return err
	})
	return cmd
}
