package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/settings"
)

func init() {
	register("", func(*app) *cobra.Command {
		return &cobra.Command{Use: "aeron", GroupID: sectionRecord, Short: "Share recordings with Aeron clients"}
	})
	register("aeron", exposeCommand)
}

func exposeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "expose REC",
		Short: "Let Aeron clients list and replay a native recording",
		Long: `Let Aeron clients list and replay a native recording, which may be active. Its present start becomes
their position 0, and a message's position never changes after that. The leader reads the whole
recording first. It cannot be undone, and from then on the recording takes no message over an eighth
of the term length.`,
		Example: "  clusterctl aeron expose orders\n  clusterctl aeron expose orders --term-length 64MiB",
	}
	var termLength, mtu int64
	cmd.Flags().Var(settings.Size(&termLength, catalog.MinTermLength, catalog.MaxTermLength), "term-length",
		"a power of two (default 16MiB, or more if a message needs it)")
	cmd.Flags().Var(settings.Size(&mtu, catalog.MinMTU, catalog.MaxMTU), "mtu",
		"the longest datagram of a replay, a multiple of 32 (default 1408)")
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		r, err := c.ExposeToAeron(ctx, r.ID, client.ExposeOptions{TermLength: int32(termLength), MTU: int32(mtu)})
		if err != nil {
			return err
		}
		return report(a, r, func(p page) {
			if r.Aeron == nil {
				p.linef("%s has been purged", title(r))
				return
			}
			p.linef("Aeron clients see %s as %s, stream %d, with term length %s and MTU %d",
				title(r), r.Aeron.Channel, r.Stream, size(int64(r.Aeron.TermLength)), r.Aeron.MTU)
		})
	})
}
