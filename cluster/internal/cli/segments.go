package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() {
	register("", func(*app) *cobra.Command {
		return &cobra.Command{Use: "segments", GroupID: sectionRecord, Short: "List a recording's files, or take away the oldest"}
	})
	register("segments", segmentsListCommand, segmentsDetachCommand, segmentsPurgeCommand, deleteDetachedCommand)
}

func segmentsListCommand(a *app) *cobra.Command {
	return a.onRecording(&cobra.Command{
		Use: "list REC", Short: "List a recording's segments", Example: "  clusterctl segments list orders",
	}, func(ctx context.Context, c *client.Client, r client.Recording) error {
		segments, err := c.Segments(ctx, r.ID)
		if err != nil {
			return err
		}
		return report(a, append([]client.Segment{}, segments...), func(p page) {
			p.row("FIRST", "END", "MESSAGES", "SIZE")
			for _, s := range segments {
				p.row(commas(s.First), commas(s.End), commas(s.End-s.First), size(s.Bytes))
			}
		})
	})
}

func segmentsDetachCommand(a *app) *cobra.Command {
	return a.onPosition(&cobra.Command{
		Use:   "detach REC POS",
		Short: "Set aside the segments before POS",
		Long: `Raise a recording's start to POS, rounded down to a segment's first position. Each member moves
the earlier files to the recording's "detached" folder. The recording may be active.`,
		Example: "  clusterctl segments detach orders 1000000",
	}, func(ctx context.Context, c *client.Client, r client.Recording, before client.Position) error {
		return a.changed(c.DetachSegments(ctx, r.ID, before))
	})
}

func segmentsPurgeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "purge REC POS",
		Short:   "Delete the segments before POS",
		Long:    "Delete the segments before POS, rounded down to a segment's first position, detached ones too.\nThe recording may be active.",
		Example: "  clusterctl segments purge orders 1000000 --yes",
	}
	confirm := a.confirmation(cmd)
	return a.onPosition(cmd, func(ctx context.Context, c *client.Client, r client.Recording, before client.Position) error {
		if err := confirm.ask(ctx, "delete the whole segments of %s before position %s", title(r), commas(before)); err != nil {
			return err
		}
		return a.changed(c.PurgeSegments(ctx, r.ID, before))
	})
}

func deleteDetachedCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete-detached REC", Short: "Delete a recording's detached segments on every member",
		Example: "  clusterctl segments delete-detached orders --yes",
	}
	confirm := a.confirmation(cmd)
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		if err := confirm.ask(ctx, "delete the detached segments of %s", title(r)); err != nil {
			return err
		}
		return a.changed(c.DeleteDetachedSegments(ctx, r.ID))
	})
}
