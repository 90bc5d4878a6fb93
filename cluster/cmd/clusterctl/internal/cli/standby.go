package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

func init() {
	register("", func(*app) *cobra.Command {
		return &cobra.Command{
			Use: "standby", GroupID: sectionOperate, Short: "Keep a whole cluster at a second site, and switch to it",
			Long: `A standby copies all of another cluster, serves reads, and can take over from it.

start, promote, stop and catch-up act on one cluster. They refuse a --cluster at which two answer.`,
		}
	})
	register("standby", standbyStartCommand, standbyStatusCommand, standbyPromoteCommand, standbyStopCommand,
		standbyCatchUpCommand, standbyForgetCommand)
}

func standbyStartCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "start", Args: arguments, Short: "Make this cluster follow all of another",
		Long: `Make the cluster at --cluster a standby of the one at --source, and return at once. Its leader does the
copying, with the credentials in its own source_ settings.

The cluster must be empty, or share the source's history, as a former primary does. That one sets
aside the messages that only it has, and "standby status" lists them.

On a standby, it changes the source's addresses or the delay.`,
		Example: "  clusterctl standby start --source east1:7101,east2:7101 --cluster west1:7101",
	}
	delay := span(api.DefaultStandbyDelay)
	source := cmd.Flags().StringSlice("source", nil, "any members of the cluster to follow, as `ADDR,...`")
	cmd.Flags().Var(&delay, "delay", "how long to wait before following a purge or a truncation; kept once given")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options := client.StandbyOptions{Source: strings.Fields(strings.Join(*source, " "))}
		if len(options.Source) == 0 {
			return usagef("--source is missing; name a member of the cluster to follow")
		}
		if cmd.Flags().Changed("delay") {
			options.Delay = new(time.Duration(delay))
		}
		return a.onOneSite(func(ctx context.Context, c *client.Client, _ listedSite) error {
			return a.reportSite(c.StartStandby(ctx, options))
		})(cmd, args)
	}
	return cmd
}

func standbyPromoteCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "promote", Args: arguments, Short: "Make this standby the primary",
		Long: `Make the standby at --cluster the primary. It fences its source, copies the last messages, follows the
purges and truncations that it was delaying, takes over, and makes the source its standby. Nothing
is lost. Once the switch has begun, it goes on even if this command is interrupted.

--force is for a source that is gone. The standby takes over with what it has, and whatever only
the source had is lost, acknowledged or not. It also makes a fenced cluster the primary again.`,
		Example: "  clusterctl standby promote --cluster west1:7101\n" +
			"  clusterctl standby promote --force --yes --cluster west1:7101",
	}
	force := cmd.Flags().Bool("force", false, "take over without the source, and note the possible loss")
	confirm := a.confirmation(cmd)
	cmd.RunE = a.onOneSite(func(ctx context.Context, c *client.Client, at listedSite) error {
		before, err := c.Site(ctx)
		if err != nil {
			return err
		}
		if *force {
			return a.forcePromote(ctx, c, at, before, confirm)
		}
		promotion, err := c.Promote(ctx)
		if err != nil {
			return err
		}
		return report(a, promotion, func(p page) { renderSwitch(p, before, promotion) })
	})
	return cmd
}

func (a *app) forcePromote(
	ctx context.Context, c *client.Client, at listedSite, before client.Site, confirm *confirmation,
) error {
	const deed = "make cluster %s the primary, and give up whatever only its source has (%s)"
	if err := confirmIfSecondary(ctx, confirm, before, deed, before.ClusterID, whatIsAtStake(before)); err != nil {
		return err
	}
	promotion, err := c.ForcePromote(ctx)
	if err != nil {
		return err
	}
	return report(a, promotion, func(p page) { renderForcedSwitch(p, before, promotion, at.list()) })
}

// confirmIfSecondary does not ask about a primary, which refuses the request with the reason.
func confirmIfSecondary(ctx context.Context, c *confirmation, site client.Site, format string, args ...any) error {
	if site.Role == client.SitePrimary {
		return nil
	}
	return c.ask(ctx, format, args...)
}

func whatIsAtStake(site client.Site) string {
	switch {
	case site.Role == client.SiteFenced:
		return "that is all that was written there since this cluster gave way"
	case site.State == client.StandbyLive || site.State == client.StandbyCopying && site.Lag != nil:
		return "the source still answers, and without --force nothing would be lost"
	case site.Lag == nil:
		return "it is not known how much that is"
	}
	return fmt.Sprintf("that was %s when it last answered, and may be more", plural(*site.Lag, "message"))
}

func standbyStopCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "stop", Args: arguments, Short: "Make this standby a cluster of its own, and leave the source alone",
		Long: `Make the standby at --cluster an independent cluster that takes writes, with what it has now. The source
is not told, and goes on as it is. The two are strangers from then on, so to follow that source again
this cluster must start empty. To take the source's place, use "standby promote".`,
		Example: "  clusterctl standby stop --cluster west1:7101",
	}
	confirm := a.confirmation(cmd)
	cmd.RunE = a.onOneSite(func(ctx context.Context, c *client.Client, _ listedSite) error {
		before, err := c.Site(ctx)
		if err != nil {
			return err
		}
		if err := confirmIfSecondary(ctx, confirm, before,
			"part cluster %s from its source for good", before.ClusterID); err != nil {
			return err
		}
		promotion, err := c.StopStandby(ctx)
		if err != nil {
			return err
		}
		return report(a, promotion, func(p page) { renderParting(p, before, promotion) })
	})
	return cmd
}

func standbyCatchUpCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "catch-up", Args: arguments, Short: "Follow the source's purges and truncations now",
		Long: `Have the standby at --cluster follow all the purges and truncations that it is delaying. They can then no
longer be undone from it. "standby status" lists them.`,
		Example: "  clusterctl standby catch-up --cluster west1:7101",
	}
	confirm := a.confirmation(cmd)
	cmd.RunE = a.onOneSite(func(ctx context.Context, c *client.Client, _ listedSite) error {
		before, err := c.Site(ctx)
		if err != nil {
			return err
		}
		if err := confirmIfSecondary(ctx, confirm, before, "delete from cluster %s what its source has dropped, "+
			"in %s so far", before.ClusterID, plural(before.DelayedCount, "delayed change")); err != nil {
			return err
		}
		return a.reportSite(c.CatchUpStandby(ctx))
	})
	return cmd
}

func standbyForgetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "forget CLUSTER", Args: arguments,
		Short: "Stop waiting for a standby or a former source that is gone for good",
		Long: `On a source, stop retention from waiting for the standby with the id CLUSTER.

On a promoted cluster, stop trying to tell the former source with that id. If that one does come
back, nothing keeps it from taking writes. "standby status" gives the ids.`,
		Example:           "  clusterctl standby forget 5f2c9a1e7b3d4c60",
		ValidArgsFunction: a.asking(otherSites),
	}
	confirm := a.confirmation(cmd)
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		site, err := c.Site(ctx)
		if err != nil {
			return err
		}
		other := client.ClusterID(args[0])
		if former := site.FormerSource; former != nil && former.Cluster == other {
			const deed = "leave cluster %s free to take writes if it ever comes back"
			if err := confirm.ask(ctx, deed, other); err != nil {
				return err
			}
		}
		return a.reportSite(c.ForgetStandby(ctx, other))
	})
	return cmd
}

func otherSites(status client.Status) (ids []string) {
	if status.Site == nil {
		return nil
	}
	for _, standby := range status.Site.Standbys {
		ids = append(ids, string(standby.Cluster))
	}
	if former := status.Site.FormerSource; former != nil {
		ids = append(ids, string(former.Cluster))
	}
	// The ids have come from other clusters, and must reach the command line as themselves.
	return slices.DeleteFunc(ids, func(id string) bool { return !completable.MatchString("_" + id) })
}

func (a *app) reportSite(site client.Site, err error) error {
	if err != nil {
		return err
	}
	return report(a, site, func(p page) {
		p.linef("%s  %s", site.ClusterID, siteLine(site))
		renderSite(p, site)
	})
}
