package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() { register("", stopCommand, extendCommand, truncateCommand, purgeCommand, renameCommand) }

// changed reports a recording as a change left it, or passes on the change's error.
func (a *app) changed(r client.Recording, err error) error {
	if err != nil {
		return err
	}
	return report(a, r, func(p page) {
		p.linef("%s is %s, with positions %s", title(r), r.State, positions(r.Start, r.End))
	})
}

func stopCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "stop REC", GroupID: sectionRecord,
		Short: "Stop a recording",
		Long: "Stop a recording once a majority has synced all of it. The next record on its channel " +
			"starts a new one.\nTo end a day and go on at the same position, use roll.",
		Example: "  clusterctl stop orders",
	}
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		if hasDays := r.Chain != 0 || r.Daily != nil; hasDays && r.Next == 0 {
			a.notef("use extend to go on with these days; a record would begin anew at position 0, " +
				"without their limits, holds, schedule and producers' numbers")
		}
		if namesChannel(cmd) {
			return a.changed(c.StopChain(ctx, r.ID))
		}
		if r.Next != 0 {
			a.notef("%s has already rolled, and its channel goes on; name the channel to stop that", title(r))
		}
		return a.changed(c.Stop(ctx, r.ID))
	})
}

func extendCommand(a *app) *cobra.Command {
	return a.onRecording(&cobra.Command{
		Use: "extend REC", GroupID: sectionRecord,
		Short:   "Reopen a stopped recording",
		Example: "  clusterctl extend 7",
	}, func(ctx context.Context, c *client.Client, r client.Recording) error {
		return a.changed(c.Extend(ctx, r.ID))
	})
}

func truncateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "truncate REC POS", GroupID: sectionRecord,
		Short:   "Drop POS and later from a stopped recording",
		Example: "  clusterctl truncate orders 50000",
	}
	confirm := a.confirmation(cmd)
	return a.onPosition(cmd, func(ctx context.Context, c *client.Client, r client.Recording, at client.Position) error {
		const question = "drop position %s and later from %s, which holds %s"
		if err := confirm.ask(ctx, question, commas(at), title(r), positions(r.Start, r.End)); err != nil {
			return err
		}
		return a.changed(c.Truncate(ctx, r.ID, at))
	})
}

func purgeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "purge REC", GroupID: sectionRecord,
		Short:   "Delete a stopped recording on every member",
		Example: "  clusterctl stop 7 && clusterctl purge 7 --yes",
	}
	confirm := a.confirmation(cmd)
	withEarlier := cmd.Flags().Bool("with-earlier", false, "also delete the days before it, oldest first")
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		if r.Previous != 0 && r.State == client.RecordingStopped {
			return a.purgeDays(ctx, c, confirm, r, *withEarlier)
		}
		if err := confirm.ask(ctx, "delete %s and its %s", title(r), plural(r.End-r.Start, "message")); err != nil {
			return err
		}
		if err := c.Purge(ctx, r.ID); err != nil {
			return err
		}
		return report(a, r, func(p page) { p.linef("%s is deleted", title(r)) })
	})
}

func renameCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "rename REC CHANNEL", GroupID: sectionRecord,
		Short:   "Move a recording to another channel",
		Long:    "Move a recording to another channel, with all its days. Its producers and readers carry on.",
		Example: "  clusterctl rename orders orders-2026",
	}
	return a.onChain(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		return a.changed(c.Rename(ctx, r.ID, cmd.Flags().Arg(1)))
	})
}
