package cli

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/settings"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

func init() { register("", listCommand, describeCommand) }

func listCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", GroupID: sectionRecord, Args: arguments,
		Short: "List the recordings",
		Long: "List the recordings, and so each day of a channel. " +
			"The table leaves out those that hold snapshots, unless you ask for them. JSON has all.",
		Example: "  clusterctl list\n" +
			"  clusterctl list --channel orders --json\n  clusterctl list --after 100 --limit 100",
	}
	var filter client.Filter
	cmd.Flags().StringVar(&filter.Channel, "channel", "", "only recordings of the channel of this `NAME`")
	stream := cmd.Flags().Int32("stream", 0, "only recordings with stream id `N`")
	cmd.Flags().StringVar(&filter.Contains, "contains", "", "only recordings whose channel's name holds this `TEXT`")
	var after, limit whole
	cmd.Flags().Var(&after, "after", "only recordings with ids above this one, for the next page")
	cmd.Flags().Var(&limit, "limit", "at most this many")
	newest := cmd.Flags().Bool("newest", false, "only the newest that matches; exit 1 if none does")
	snapshots := cmd.Flags().Bool("snapshots", false, "also show the recordings that hold snapshots")
	store := newStoreFlags(cmd, "with no cluster, list what is in")
	show := func(find func() ([]client.Recording, error)) error {
		if after.value != nil {
			filter.After = client.RecordingID(min(*after.value, math.MaxInt64))
		}
		if limit.value != nil {
			filter.Limit = int(min(*limit.value, math.MaxInt32))
			if filter.Limit == 0 {
				return usagef("--limit must be at least 1")
			}
		}
		if cmd.Flags().Changed("stream") {
			filter.Stream = new(client.StreamID(*stream))
		}
		recordings, err := find()
		if err != nil {
			return err
		}
		found := len(recordings)
		if keepSnapshots := a.json || *snapshots || *newest || filter.Channel != ""; !keepSnapshots {
			recordings = slices.DeleteFunc(recordings, isSnapshot)
		}
		err = report(a, recordings, func(p page) { recordingTable(p, recordings) })
		if hidden := found - len(recordings); err == nil && hidden > 0 {
			a.notef("(%s not shown; add --snapshots)", plural(hidden, "snapshot"))
		}
		return err
	}
	inStore := func(cmd *cobra.Command, _ []string) error {
		return show(func() ([]client.Recording, error) { return listStore(cmd.Context(), store, filter, *newest) })
	}
	cmd.RunE = store.or(inStore, a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		return show(func() ([]client.Recording, error) { return list(ctx, c, filter, *newest) })
	}))
	return cmd
}

func list(ctx context.Context, c *client.Client, filter client.Filter, newest bool) ([]client.Recording, error) {
	if !newest {
		return c.List(ctx, filter)
	}
	r, err := c.Newest(ctx, filter)
	return []client.Recording{r}, err
}

func isSnapshot(r client.Recording) bool { return strings.HasPrefix(r.Channel, api.SnapshotChannels) }

func recordingTable(p page, recordings []client.Recording) {
	var t table
	t.add("ID", "CHANNEL", "STREAM", "STATE", "SYNC", "POSITIONS", "SIZE", "BEGAN", "ENDED")
	for _, r := range recordings {
		t.add(fmt.Sprint(r.ID), r.Channel, fmt.Sprint(r.Stream), string(r.State), fmt.Sprint(r.SyncLevel),
			extent(r.State, r.Start, r.End), size(r.Bytes+r.ColdBytes), minute(r.Created), minute(r.Stopped))
	}
	p.lines(t.lines(math.MaxInt))
}

// minute has no space in it, so that a script can split a row into words.
func minute(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format("2006-01-02T15:04Z")
}

func describeCommand(a *app) *cobra.Command {
	return a.onRecording(&cobra.Command{
		Use: "describe REC", GroupID: sectionRecord,
		Short:   "Show one recording",
		Long:    "Show one recording. REC is its id, or a channel's name for its active or else its newest recording.",
		Example: "  clusterctl describe orders\n  clusterctl describe 7 --json",
	}, func(ctx context.Context, c *client.Client, r client.Recording) (err error) {
		if r.Aeron != nil && r.Aeron.End < 0 { // a search by name does not count byte positions
			if r, err = c.Describe(ctx, r.ID); err != nil {
				return err
			}
		}
		return report(a, r, func(p page) { describe(p, r) })
	})
}

func describe(p page, r client.Recording) {
	p.row("id", fmt.Sprint(r.ID))
	p.row("channel", r.Channel)
	p.row("stream", fmt.Sprint(r.Stream))
	p.row("state", string(r.State))
	count := plural(r.End-r.Start, "message")
	if r.State == client.RecordingBlocked {
		count = "at least " + count
	}
	p.row("positions", fmt.Sprintf("%s (%s)", extent(r.State, r.Start, r.End), count))
	p.row("size", size(r.Bytes))
	p.row("sync level", fmt.Sprint(r.SyncLevel))
	p.row("segment size", settings.FormatSize(r.SegmentSize))
	p.row("created", r.Created.UTC().Format(time.RFC3339))
	if !r.Stopped.IsZero() {
		p.row("stopped", r.Stopped.UTC().Format(time.RFC3339))
	}
	describeDay(p, r)
	describeRetention(p, r)
	describeReplication(p, r.Replication)
	describeAeron(p, r.Aeron)
	if r.Blocked != "" {
		p.row("blocked", r.Blocked)
	}
	for _, loss := range r.PossibleLosses {
		from := commas(loss.Position)
		when := loss.Accepted.UTC().Format(time.RFC3339)
		switch {
		case loss.Cause != "":
			p.row("loss", fmt.Sprintf("stopped at position %s, %s: %s", from, when, loss.Cause))
		case loss.SetAsideOn == "":
			p.row("possible loss", fmt.Sprintf("from position %s, accepted %s", from, when))
		default:
			p.row("loss", fmt.Sprintf("at least %s from position %s, found %s, set aside on %s",
				plural(loss.Count, "message"), from, when, loss.SetAsideOn))
		}
	}
}

func describeDay(p page, r client.Recording) {
	if r.Chain != 0 {
		p.row("day", fmt.Sprintf("%s of the chain that began with recording %d", commas(r.Day), r.Chain))
	}
	switch {
	case r.Previous != 0:
		p.row("day before", fmt.Sprint("recording ", r.Previous))
	case r.Day > 1:
		p.row("day before", "purged")
	}
	if r.Next != 0 {
		p.row("day after", fmt.Sprint("recording ", r.Next))
	}
	if r.Daily != nil {
		p.row("rolls daily", schedule(r.Daily))
	}
	if r.Daily != nil && !r.Daily.Due.IsZero() {
		p.row("next roll", r.Daily.Due.UTC().Format(time.RFC3339))
	}
}

func describeAeron(p page, a *client.Aeron) {
	if a == nil {
		return
	}
	end := "unknown"
	if a.End >= 0 {
		end = fmt.Sprint(a.End)
	}
	p.row("aeron channel", a.OriginalChannel)
	p.row("aeron positions", fmt.Sprintf("%d..%s", a.Start, end))
	if a.DetachedFrom < a.Start {
		p.row("aeron detached", fmt.Sprintf("%d..%d", a.DetachedFrom, a.Start))
	}
	p.row("aeron geometry", fmt.Sprintf("terms of %s from id %d, MTU %d, segments of %s",
		settings.FormatSize(int64(a.TermLength)), a.InitialTermID, a.MTU, settings.FormatSize(int64(a.SegmentLength))))
	switch {
	case a.Exposed:
		p.row("aeron publisher", "none: a native recording, exposed")
	case a.Native:
		p.row("aeron publisher", "none: extended for native producers")
	case a.Subscription != 0:
		p.row("aeron publisher",
			fmt.Sprintf("session %d at %s, on subscription %d", a.Session, a.Source, a.Subscription))
	default:
		p.row("aeron publisher", fmt.Sprintf("session %d at %s", a.Session, a.Source))
	}
	if a.Fragile != "" {
		p.row("failover", "its channel cannot survive one: "+a.Fragile)
	}
}
