package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() {
	register("", func(*app) *cobra.Command {
		return &cobra.Command{
			Use:     "segments",
			GroupID: sectionRecord,
			Short:   "List a recording's files, take away the oldest, or bring them back",
		}
	})
	register("segments", segmentsListCommand, segmentsDetachCommand, segmentsPurgeCommand, deleteDetachedCommand,
		segmentsAttachCommand, segmentsMigrateCommand)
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
				cells := []string{commas(s.First), commas(s.End), commas(s.End - s.First), size(s.Bytes)}
				if s.Cold {
					cells = append(cells, "only in the cold store")
				}
				p.row(cells...)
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
		Use:   "purge REC POS",
		Short: "Delete the segments before POS",
		Long: "Delete the segments before POS, rounded down to a segment's first position, detached ones too.\n" +
			"The recording may be active.",
		Example: "  clusterctl segments purge orders 1000000 --yes",
	}
	confirm := a.confirmation(cmd)
	purge := func(ctx context.Context, c *client.Client, r client.Recording, before client.Position) error {
		const question = "delete the whole segments of %s before position %s"
		if err := confirm.ask(ctx, question, title(r), commas(before)); err != nil {
			return err
		}
		return a.changed(c.PurgeSegments(ctx, r.ID, before))
	}
	return a.onPosition(cmd, purge)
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

func segmentsAttachCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach REC",
		Short: "Bring detached or restored segments back",
		Long: `Lower a recording's start over the files in DATA/recordings/ID/detached or, for files that come
back from elsewhere, DATA/recordings/ID/staging. One member's copy is enough. Every batch is
checked, and a missing, foreign or damaged segment changes nothing. The recording may be active.
It is refused if the recording's limits would delete the segments again at once.`,
		Example: "  clusterctl segments attach orders\n  clusterctl segments attach orders --from 500000",
	}
	var from whole
	cmd.Flags().Var(&from, "from", "attach only down to the segment that holds `POS`")
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		return a.changed(c.AttachSegments(ctx, r.ID, (*client.Position)(from.value)))
	})
}

func segmentsMigrateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "migrate SRC DST", Args: arguments,
		Short: "Move all of one recording onto an end of another",
		Long: `Move the segments of the stopped recording SRC into DST, and leave SRC empty. SRC must end where
DST starts, or start where a stopped DST ends, and time must not go back where the two meet.`,
		Example: "  clusterctl segments migrate 3 7",
	}
	selected := newSelector(cmd)
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		source, err := selected.find(ctx, c, args[0])
		if err != nil {
			return err
		}
		destination, err := selected.find(ctx, c, args[1])
		if err != nil {
			return err
		}
		return a.changed(c.MigrateSegments(ctx, source.ID, destination.ID))
	})
	return cmd
}
