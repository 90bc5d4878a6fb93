package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() { register("producers", producerNamesCommand, producerReleaseCommand) }

func producerNamesCommand(a *app) *cobra.Command {
	return a.onRecording(&cobra.Command{
		Use:     "names REC",
		Short:   "List a recording's producer names",
		Example: "  clusterctl producers names orders",
	}, func(_ context.Context, _ *client.Client, r client.Recording) error {
		names := append([]string{}, r.ProducerNames...) // an empty array in JSON, rather than null
		return report(a, names, func(p page) {
			p.row("PRODUCER")
			for _, name := range names {
				p.row(name)
			}
		})
	})
}

func producerReleaseCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release REC NAME",
		Short: "Give up a finished producer's name, to make room for another",
		Long: `Give up a finished producer's name in an active recording. Its messages stay. The recording refuses
the name from then on, since it could not tell a resend under it from new messages.`,
		Example: "  clusterctl producers release orders job-17 --yes",
	}
	confirm := a.confirmation(cmd)
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		name := cmd.Flags().Arg(1)
		if err := confirm.ask(ctx, "refuse the producer name %q in %s for good", name, title(r)); err != nil {
			return err
		}
		r, err := c.ReleaseProducer(ctx, r.ID, name)
		if err != nil {
			return err
		}
		return report(a, r, func(p page) { p.linef("%s has released the producer name %q", title(r), name) })
	})
}
