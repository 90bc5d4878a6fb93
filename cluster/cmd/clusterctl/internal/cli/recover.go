package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/settings"
)

func init() { register("", recoverCommand) }

func recoverCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "recover", GroupID: sectionOperate, Args: arguments,
		Short: "Go on after a loss that the cluster cannot heal by itself",
		Long: `Go on after a loss that the cluster cannot heal by itself. Either way may give up acknowledged messages.

--accept-loss is for recordings that are blocked because too many members lost power. Each goes on
from the longest tail that any running member holds, so first start every member that you can. It also
acknowledges any loss that a member has found, which until then keeps the cluster degraded.

--force-new-cluster is for a majority that is gone for good. Run it on a survivor, while that member
is stopped. It makes the survivor a cluster of one, and prints what each recording has kept. It
refuses if the cold store has more than the survivor, since "clusterctl restore" then loses less.`,
		Example: "  clusterctl recover --accept-loss\n" +
			"  clusterctl recover --force-new-cluster --data /var/lib/tapedeck",
	}
	flags, confirm := cmd.Flags(), a.confirmation(cmd)
	acceptLoss := flags.Bool("accept-loss", false, "restart every blocked recording, and note the possible loss")
	force := flags.Bool("force-new-cluster", false, "make the stopped member in --data a cluster of one")
	var options cluster.ForceOptions
	flags.BoolVar(&options.IgnoreColdStore, "ignore-cold-store", false,
		"with --force-new-cluster, go on even if the cold store has more, or cannot be read")
	memberFlags := pflag.NewFlagSet("", pflag.ContinueOnError)
	given := settings.Bind(memberFlags)
	for _, name := range []string{"data", "name", "run-dir", "config", "log-level", "cold-store", "cold-store-role"} {
		flags.AddFlag(memberFlags.Lookup(name))
	}
	flags.Lookup("data").Usage = "the survivor's data directory"
	flags.Lookup("name").Usage = "the survivor's name, if its member.json is damaged"
	flags.Lookup("cold-store").Usage = "the cluster's cold store, to compare the survivor with"
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case *acceptLoss == *force:
			return usagef("give either --accept-loss or --force-new-cluster")
		case *force:
			return a.forceNewCluster(cmd.Context(), given, options, confirm)
		case flags.Changed("data"):
			return usagef("--accept-loss works on the running cluster that --cluster names, and takes no --data")
		}
		return a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			return a.acceptLoss(ctx, c, confirm)
		})(cmd, args)
	}
	return cmd
}

func (a *app) acceptLoss(ctx context.Context, c *client.Client, confirm *confirmation) error {
	var view statusView
	if err := a.askStatus(ctx, c, &view); err != nil {
		return err
	}
	var blocked []string
	for _, r := range view.Recordings {
		if r.State == client.RecordingBlocked {
			blocked = append(blocked, title(r))
		} else if slices.ContainsFunc(r.PossibleLosses, func(l client.PossibleLoss) bool { return l.Unacknowledged }) {
			blocked = append(blocked, title(r)+", which has gone on already")
		}
	}
	if blocked == nil {
		blocked = []string{"none at present"}
	}
	lostEntries := ""
	if len(view.LostEntriesOn) > 0 {
		lostEntries = "the catalog changes that the cluster has gone on without, which are on " +
			strings.Join(view.LostEntriesOn, ", ")
		blocked = append(blocked, "and acknowledge the loss of "+lostEntries)
	}
	listsSetAside := len(view.site().SetAside) > 0
	if listsSetAside {
		blocked = append(blocked, "and clear the list of what this site has set aside, whose files stay")
	}
	const question = "give up whatever acknowledged messages no running member holds, in every blocked recording: %s"
	if err := confirm.ask(ctx, question, strings.Join(blocked, ", ")); err != nil {
		return err
	}
	restarted, err := c.AcceptLoss(ctx)
	if err != nil {
		return err
	}
	return report(a, append([]client.Recording{}, restarted...), func(p page) {
		for _, r := range restarted {
			newest := client.PossibleLoss{Position: r.End}
			if losses := r.PossibleLosses; len(losses) > 0 {
				newest = slices.MaxFunc(losses, func(a, b client.PossibleLoss) int {
					return a.Accepted.Compare(b.Accepted)
				})
			}
			if newest.Cause != "" {
				p.linef("%s lacks what its Aeron publisher sent after position %s", title(r), commas(newest.Position))
				continue
			}
			p.linef("%s goes on from position %s; messages acknowledged from there on may be lost",
				title(r), commas(newest.Position))
		}
		if listsSetAside {
			p.linef("cleared the list of what this site has set aside; the files stay")
		}
		if lostEntries != "" {
			p.linef("acknowledged the loss of %s", lostEntries)
		} else if len(restarted) == 0 && !listsSetAside {
			p.linef("no recording is blocked, so nothing was changed")
		}
	})
}

func (a *app) forceNewCluster(
	ctx context.Context, given *settings.Settings, options cluster.ForceOptions, confirm *confirmation,
) error {
	if err := given.Load(); err != nil {
		return err
	}
	if given.DataDir == "" {
		return usagef("--force-new-cluster needs --data, the survivor's data directory")
	}
	const question = "make the member in %s a cluster of one, and give up every message that it does not hold"
	if err := confirm.ask(ctx, question, given.DataDir); err != nil {
		return err
	}
	given.Log = a.logger(given.LogLevel)
	kept, err := cluster.ForceNewCluster(ctx, given.Config, options)
	if err != nil {
		return err
	}
	err = report(a, append([]client.Recording{}, kept...), func(p page) {
		for _, r := range kept {
			if r.End == r.Start {
				p.linef("%s keeps no messages, and ends at position %d", title(r), r.End)
			} else {
				p.linef("%s keeps positions %d..%d; the last position kept is %d", title(r), r.Start, r.End, r.End-1)
			}
		}
	})
	a.notef("Next: start this member with its usual serve line, then add members with empty data directories by " +
		"\"clusterctl serve --join\".")
	return err
}
