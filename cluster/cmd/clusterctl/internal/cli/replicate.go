package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() {
	register("", replicateCommand, func(*app) *cobra.Command {
		return &cobra.Command{
			Use:     "replication",
			GroupID: sectionRecord,
			Short:   "List and stop copies from other clusters",
		}
	})
	register("replication", replicationListCommand, replicationStopCommand)
}

func replicateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "replicate REC", GroupID: sectionRecord, Args: arguments,
		Short: "Copy a recording from another cluster into this one",
		Long: `Copy the source's recording REC, with its channel, stream, positions, times and producers.
A channel's name means all of its days, and the copy rolls where the source did.

It returns once all that was committed before the call is copied, and the copy is stopped. With
--follow it returns at once. Either way this cluster's leader does the work, through restarts and
failovers on both sides, with the credentials in its own source_ settings.

Running it again carries on the same copy. To restore from a backup, run it the other way.`,
		Example: `  clusterctl replicate orders --source 10.0.0.1:7101 --cluster backup:7101 --follow
  clusterctl replicate orders --source backup:7101 --cluster 10.0.0.1:7101`,
	}
	var options client.ReplicateOptions
	var until, into whole
	selected, flags := newSelector(cmd), cmd.Flags()
	flags.StringSliceVar(&options.Source, "source", nil, "any members of the other cluster, as `ADDR,...`")
	flags.BoolVarP(&options.Follow, "follow", "f", false, "keep copying until the source's recording is stopped")
	flags.BoolVar(&options.ThroughStops, "through-stops", false,
		"with --follow, wait at a stop for the recording to be extended")
	flags.Var(&until, "stop-at", "stop the copy at position `POS`")
	flags.Var(&into, "into", "carry on the stopped recording with this `ID`")
	flags.BoolVar(&options.New, "new", false, "make a new recording even if there is an earlier copy")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		options.Source = strings.Fields(strings.Join(options.Source, " "))
		switch {
		case len(options.Source) == 0:
			return usagef("--source is missing; name a member of the cluster to copy from")
		case options.ThroughStops && !options.Follow:
			return usagef("--through-stops needs --follow")
		case into.value != nil && (options.New || *into.value == 0):
			return usagef("--into takes a recording's id, and does not go with --new")
		case into.value != nil:
			options.Into = client.RecordingID(*into.value)
		}
		name, id, err := selected.name(args[0])
		if err != nil {
			return err
		}
		options.Recording = id
		options.Stream = name.Stream
		options.Unambiguous = id != 0 && !name.ByID
		if id == 0 {
			options.Channel = name.Text
		}
		options.Until = (*client.Position)(until.value)
		r, err := a.replicate(ctx, c, options)
		if err != nil {
			return err
		}
		return report(a, r, func(p page) { replicationTable(p, []client.Recording{r}) })
	})
	return cmd
}

func (a *app) replicate(
	ctx context.Context, c *client.Client, options client.ReplicateOptions,
) (client.Recording, error) {
	var advance func(int64)
	var from client.Position
	finish := func() {}
	defer func() { finish() }()
	options.Progress = func(end, until client.Position) {
		if advance == nil {
			from = end
			advance, finish = a.progress("copying", int64(max(until, from)-from))
		}
		advance(int64(max(end, from) - from))
	}
	return c.Replicate(ctx, options)
}

func replicationTable(p page, recordings []client.Recording) {
	p.row("COPY", "CHANNEL", "POSITIONS", "STATE", "LAG", "SOURCE")
	for _, r := range recordings {
		if from := r.Replication; from != nil {
			p.row(fmt.Sprint(r.ID), r.Channel, positions(r.Start, r.End), replicationState(from), optional(from.Lag),
				sourceOf(from))
		}
	}
}

func replicationState(from *client.Replication) string {
	switch {
	case from.State != catalog.ReplicationRunning:
		return string(from.State)
	case from.Problem != "":
		return "held up"
	case from.Live:
		return "live"
	}
	return "copying"
}

func sourceOf(from *client.Replication) string {
	return fmt.Sprintf("recording %d of %s", from.SourceRecording, from.SourceCluster)
}

func describeReplication(p page, from *client.Replication) {
	if from == nil {
		return
	}
	p.row("copy of", fmt.Sprintf("%s, at %s", sourceOf(from), strings.Join(from.Source, ",")))
	p.row("replication", replicationState(from))
	if from.Lag != nil {
		p.row("lag", plural(*from.Lag, "message"))
	}
	if from.Problem != "" {
		p.row("problem", from.Problem)
	}
}

func replicationListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Args:    arguments,
		Short:   "List the copies from other clusters",
		Example: "  clusterctl replication list",
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			copies, err := c.Replications(ctx)
			if err != nil {
				return err
			}
			return report(a, copies, func(p page) {
				replicationTable(p, copies)
				for _, r := range copies {
					if r.Replication.Problem != "" {
						p.linef("! recording %d: %s", r.ID, r.Replication.Problem)
					}
				}
			})
		}),
	}
}

func replicationStopCommand(a *app) *cobra.Command {
	return a.onRecording(&cobra.Command{
		Use:     "stop REC",
		Short:   "Stop copying into a recording, and keep what is there",
		Example: "  clusterctl replication stop orders",
	}, func(ctx context.Context, c *client.Client, r client.Recording) error {
		return a.changed(c.StopReplication(ctx, r.ID))
	})
}
