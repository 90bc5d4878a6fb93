package cli

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func init() { register("", channelsCommand) }

func channelsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "channels [TEXT]", GroupID: sectionRecord, Args: arguments,
		Short: "List the channels, with their days, rates and producers",
		Long: "List the channels whose names hold TEXT, in either case, or else all. " +
			"Days, positions and size cover each one's whole chain.",
		Example: "  clusterctl channels\n  clusterctl channels fx/ --json\n  clusterctl channels --busiest 10",
	}
	var busiest whole
	cmd.Flags().Var(&busiest, "busiest", "only this many, the busiest first")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) (err error) {
		search := strings.Join(args, "")
		var channels []client.Channel
		switch {
		case busiest.value == nil:
			channels, err = c.Channels(ctx, search)
		case *busiest.value < 1 || *busiest.value > api.MaxChannels:
			return usagef("--busiest must be from 1 to %d", api.MaxChannels)
		default:
			channels, _, err = c.BusiestChannels(ctx, search, int(*busiest.value))
		}
		if err != nil {
			return err
		}
		return report(a, channels, func(p page) { p.lines(channelTable(channels).lines(math.MaxInt)) })
	})
	return cmd
}

func channelTable(channels []client.Channel) (t table) {
	t.add("CHANNEL", "STREAM", "STATE", "MSG/S", "PRODUCERS", "DAYS", "SINCE", "POSITIONS", "SIZE", "ID", "ROLLS")
	for _, c := range channels {
		t.add(c.Name, fmt.Sprint(c.Stream), string(c.State), rate(c.Rate), commas(c.Producers), commas(c.Days),
			c.Since.UTC().Format("2006-01-02"), extent(c.State, c.Start, c.End), size(c.Bytes), fmt.Sprint(c.Recording),
			schedule(c.Daily))
	}
	return t
}

// rate rounds up, so that a trickle does not look like silence.
func rate(perSecond float64) string {
	return strings.ReplaceAll(humanize.SIWithDigits(math.Ceil(perSecond), 1, ""), " ", "")
}

func schedule(daily *model.Daily) string {
	if daily == nil {
		return "-"
	}
	return daily.At + " " + daily.Zone
}
