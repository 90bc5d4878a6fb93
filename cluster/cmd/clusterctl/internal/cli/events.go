package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() { register("", eventsCommand) }

func eventsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "events", GroupID: sectionRecord, Args: arguments,
		Short: "Print recording events as they happen",
		Long: `Print an event a line, until interrupted. It rides out failovers.

Every event but progress has a number, and comes once and in order. The cluster remembers the last
4,096, so --after carries on where an earlier run ended.`,
		Example: "  clusterctl events\n  clusterctl events --channel orders --after 41 --json",
	}
	var options client.EventOptions
	var after, count whole
	flags := cmd.Flags()
	flags.Var(&after, "after", "begin after the event of this number, rather than now")
	flags.Var(&count, "count", "exit after this many events")
	flags.DurationVar(&options.Progress, "progress", time.Second/2,
		"how often to report a recording that grows; 0 for never")
	channel := flags.String("channel", "", "only events of the channel of this `NAME`")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		if options.Progress < 0 {
			return usagef("--progress cannot be negative")
		}
		options.After = (*client.EventNumber)(after.value)
		events, err := c.Events(ctx, options)
		if err != nil {
			return err
		}
		return abandonable(ctx, func() error {
			for printed := uint64(0); count.value == nil || printed < *count.value; {
				event, err := events.Next(ctx)
				if err == nil && (*channel == "" || event.Channel == *channel) {
					printed++
					err = report(a, event, func(p page) { p.linef("%s", eventLine(event)) })
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
	return cmd
}

func eventLine(e client.Event) string {
	number := "-"
	if e.Number != 0 {
		number = fmt.Sprint(e.Number)
	}
	about := e.Detail
	if e.Recording != 0 {
		subject := title(client.Recording{ID: e.Recording, Channel: e.Channel})
		about = fmt.Sprintf("%s at %s  %s", subject, commas(e.Position), e.Detail)
	}
	return strings.TrimSpace(fmt.Sprintf("%s  %4s  %-9s  %s", e.Time.Format(time.RFC3339), number, e.Kind, about))
}
