package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() {
	register("", producersCommand, func(*app) *cobra.Command {
		return &cobra.Command{
			Use:     "replays",
			GroupID: sectionRecord,
			Short:   "List, bound and stop the replays that are running",
		}
	})
	register("replays", replaysListCommand, replaysStopCommand, replaysBoundCommand)
}

func producersCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "producers",
		GroupID: sectionRecord,
		Args:    arguments,
		Short:   "List the producers that are connected",
		Example: "  clusterctl producers",
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			producers, err := c.Producers(ctx)
			if err != nil {
				return err
			}
			return report(a, producers, func(p page) {
				p.row("RECORDING", "PRODUCER", "NEXT", "ADDRESS", "AGE")
				for _, each := range producers {
					p.row(fmt.Sprint(each.Recording), each.Name, commas(each.Next), each.Address,
						age(time.Since(each.Since)))
				}
			})
		}),
	}
}

func (a *app) replays(replays []client.Replay, err error) error {
	if err != nil {
		return err
	}
	return report(a, replays, func(p page) {
		p.row("ID", "RECORDING", "SENT", "UNTIL", "BOUND", "SUBSCRIPTION", "MEMBER", "READER", "AGE")
		for _, r := range replays {
			p.row(string(r.ID), fmt.Sprint(r.Recording), positions(r.From, r.Position), optional(r.Until),
				optional(r.Bound),
				cmp.Or(r.Subscription, "-"), cmp.Or(r.Member, "-"), cmp.Or(r.Address, "-"), age(time.Since(r.Since)))
		}
	})
}

func replaysListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Args:    arguments,
		Short:   "List the replays that are running or wait for a receiver",
		Example: "  clusterctl replays list",
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			return a.replays(c.Replays(ctx))
		}),
	}
}

func replaysStopCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "stop [ID]", Args: arguments, Short: "Stop a replay, a recording's replays, or all",
		Long: "Stop replays, and list those that were stopped. Their readers fail, " +
			"and do not move to another member.",
		Example: "  clusterctl replays stop n2-17\n  clusterctl replays stop --recording orders",
	}
	rec := cmd.Flags().String("recording", "", "stop every replay of `REC`")
	selected := newSelector(cmd)
	all := cmd.Flags().Bool("all", false, "stop every replay")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		switch byID, byRecording := len(args) == 1, cmd.Flags().Changed("recording"); {
		case byID && !byRecording && !*all:
			return a.replays(c.StopReplay(ctx, client.ReplayID(args[0])))
		case *all && !byID && !byRecording:
			return a.replays(c.StopReplays(ctx, 0))
		case byID || *all || !byRecording:
			return usagef("give exactly one of ID, --recording and --all")
		}
		r, err := selected.find(ctx, c, *rec)
		if err != nil {
			return err
		}
		return a.replays(c.StopReplays(ctx, r.ID))
	})
	return cmd
}

func replaysBoundCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "bound ID POS",
		Args:    arguments,
		Short:   "Let a bounded replay go on up to POS",
		Example: "  clusterctl replays bound 42 50000",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			position, err := parsePosition(args[1])
			if err != nil {
				return usageError{err}
			}
			return c.RaiseBound(ctx, client.ReplayID(args[0]), position)
		}),
	}
}
