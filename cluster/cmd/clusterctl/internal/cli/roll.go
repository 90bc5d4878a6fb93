package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() { register("", rollCommand) }

func rollCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "roll REC", GroupID: sectionRecord, Args: arguments,
		Short: "End a channel's day and begin the next, now or daily",
		Long: `End the active recording and start its successor at the same position. Producers and followers of
the channel carry on, and its limits, holds, snapshots and consumers stay with it.

With --daily it rolls nothing now, and has the leader roll once each day at that time in --zone.`,
		Example: `  clusterctl roll orders
  clusterctl roll orders --daily 17:00 --zone America/New_York
  clusterctl roll orders --daily off`,
	}
	var daily client.Daily
	selected, flags := newSelector(cmd), cmd.Flags()
	flags.StringVar(&daily.At, "daily", "", "roll each day at this `TIME`, such as 17:00; off ends that")
	flags.StringVar(&daily.Zone, "zone", "", "the time `ZONE` of --daily, such as America/New_York or UTC")
	cmd.Args = cobra.MatchAll(arguments, func(*cobra.Command, []string) error {
		setsTime := flags.Changed("daily") && daily.At != "off"
		switch {
		case setsTime && (daily.At == "" || daily.Zone == ""):
			return usagef("--daily needs a time and --zone, such as --daily 17:00 --zone America/New_York")
		case !setsTime && flags.Changed("zone"):
			return usagef("--zone goes with a time for --daily, such as --daily 17:00")
		}
		return nil
	})
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		if daily.At == "" {
			return a.rollNow(ctx, c, selected, args[0])
		}
		r, err := selected.findWith(ctx, c, args[0], (*client.Client).FindNewestDay)
		switch {
		case err != nil:
			return err
		case daily.At == "off":
			return a.scheduled(c.EndDailyRolls(ctx, r.ID))
		}
		return a.scheduled(c.RollDaily(ctx, r.ID, daily))
	})
	return cmd
}

func (a *app) rollNow(ctx context.Context, c *client.Client, selected *selector, rec string) error {
	name, id, err := selected.name(rec)
	if err != nil {
		return err
	}
	next, err := c.RollChannel(ctx, name)
	if err != nil {
		return suggestName(err, id)
	}
	return report(a, next, func(p page) {
		p.linef("%s begins day %d at position %s", title(next), next.Day, commas(next.Start))
	})
}

func (a *app) scheduled(r client.Recording, err error) error {
	if err != nil {
		return err
	}
	return report(a, r, func(p page) {
		if r.Daily == nil {
			p.linef("%s has no daily roll", title(r))
			return
		}
		p.linef("%s rolls daily at %s %s, next at %s", title(r), r.Daily.At, r.Daily.Zone, r.Daily.Due.Format(time.RFC3339))
		if r.State == client.RecordingStopped {
			p.linef("it is stopped, and does not roll until it is extended")
		}
	})
}
