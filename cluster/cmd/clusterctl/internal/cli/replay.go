package cli

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
)

func init() { register("", replayCommand) }

func replayCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "replay REC", GroupID: sectionRecord, Args: arguments,
		Short: "Print a recording, and perhaps follow it live",
		Long: `Print a recording up to all that was acknowledged before the call, from any member.

REC is a recording's id, or a channel's name for its active or else its newest one. A name takes in
all the days that rolls have joined, and an id is one day. With --since or --until, a name means all
of the channel's recordings, in order. The exit code is 0 only if the whole range was printed.
--follow rides out failovers, and ends when the recording is stopped or --until has passed.

With --consumer, it begins at that consumer's cursor, which the cluster keeps, and saves how far it has
written out. A new consumer begins at the start. A second process under the name ends the first.

With --store, it reads a backup, and needs no cluster.

With --to, nothing is printed here: the replay waits in the cluster for "clusterctl receive".

` + timeHelp,
		Example: `  clusterctl replay orders > orders.csv
  clusterctl replay orders --from 1000 --length 10 --format ndjson
  clusterctl replay orders --consumer audit --follow >> audit.csv
  clusterctl replay orders --last 20 --follow
  clusterctl replay orders --since "2026-03-02 09:30" --until "2026-03-02 10:00"
  clusterctl replay 7 --since 5m --follow`,
	}
	var options client.ReplayOptions
	var from, span, last, length, bound whole
	output := a.formatFlag(cmd)
	selected := newSelector(cmd)
	flags := cmd.Flags()
	flags.Var(&from, "from", "first position, `POS`, if not the recording's start")
	flags.Var(&span, "span", "with --from, fail unless the message before it is still of this span")
	flags.Var(&last, "last", "begin `N` messages before the end")
	flags.Var(&length, "length", "print at most this many messages")
	flags.Var((*moment)(&options.Since), "since", "only messages recorded at or after this time")
	flags.Var((*moment)(&options.Until), "until", "only messages recorded before this time")
	flags.BoolVarP(&options.Follow, "follow", "f", false, "merge into the live stream")
	flags.BoolVar(&options.ThroughStops, "through-stops", false,
		"with --follow, wait at a stop for the recording to be extended")
	flags.StringVar(&options.Member, "member", "", "read only from the files of the member of this `NAME`")
	flags.BoolVar(&options.AllowPurged, "allow-purged", false,
		"print what is left of a time range that was partly deleted")
	flags.BoolVar(&options.Stale, "stale", false,
		"without a leader or a primary, print what a member or a standby has, which may be out of date")
	consumer := flags.String("consumer", "", "go on from the cursor of the consumer of this `NAME`, and save it")
	to := flags.String("to", "", "send it to whoever receives the subscription of this `NAME`")
	flags.Var(&bound, "bound", "with --to, wait at position `POS` until \"replays bound\" raises it")
	store := newStoreFlags(cmd, "with no cluster, read")
	completeOptions := func() error {
		if options.ThroughStops && !options.Follow {
			return usagef("--through-stops needs --follow")
		}
		if last.value != nil && (from.value != nil || !options.Since.IsZero() || !options.Until.IsZero()) {
			return usagef("--last counts back from the end, so leave out --from, --since and --until")
		}
		options.Last = last.value
		options.Length = length.value
		if from.value != nil {
			options.From = &client.Cursor{
				Position: client.Position(*from.value),
				Span:     batch.SpanID(*cmp.Or(span.value, new(uint64))),
			}
		} else if span.value != nil {
			return usagef("--span needs --from")
		}
		return nil
	}
	fromStore := func(cmd *cobra.Command, args []string) error {
		name, _, err := selected.name(args[0])
		if err := cmp.Or(err, completeOptions()); err != nil {
			return err
		}
		reader, err := a.replayStore(cmd.Context(), store, name, options)
		if err != nil {
			return err
		}
		return a.printAll(cmd.Context(), reader, output())
	}
	fromCluster := a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		if err := completeOptions(); err != nil {
			return err
		}
		if flags.Changed("consumer") {
			return a.consume(ctx, c, selected, args[0], *consumer, options, output())
		}
		if flags.Changed("to") {
			if flags.Changed("format") {
				return usagef("with --to, the receiver chooses the format")
			}
			return a.send(ctx, c, selected, args[0], *to, client.SendOptions{
				ReplayOptions: options,
				Bound:         (*client.Position)(bound.value),
			})
		} else if bound.value != nil {
			return usagef("--bound needs --to; use --length for a replay of your own")
		}
		opening := ctx
		if !options.Stale {
			opening = client.PrimaryOnly(ctx) // a standby may lack some of what was acknowledged before the call
		}
		reader, err := selected.replay(opening, c, args[0], options)
		if err != nil {
			return err
		}
		if reader.Stale() {
			a.notef("warning: there is no leader, so this is one member's copy, and may be out of date")
		}
		if reader.FromStandby() {
			a.notef("warning: no primary answers, so this is a standby's copy, and may lack the newest messages")
		}
		if last := reader.LeftBehind(); last != 0 {
			a.notef("warning: the channel began anew after recording %d was stopped, so this leaves out the days "+
				"up to that one; --since reads those too", last)
		}
		return a.printAll(ctx, reader, output())
	})
	cmd.RunE = store.or(fromStore, fromCluster)
	return cmd
}

// replay is find for a reader.
func (s *selector) replay(
	ctx context.Context, c *client.Client, rec string, options client.ReplayOptions,
) (*client.Reader, error) {
	name, id, err := s.name(rec)
	if err != nil {
		return nil, err
	}
	reader, err := c.ReplayName(ctx, name, options)
	if options.Member == "" { // otherwise it may be the member that was not found
		err = suggestName(err, id)
	}
	return reader, err
}

// messageReader is a replay from a cluster, or from a cold store.
type messageReader interface {
	format.Replay
	Next(context.Context) (client.Message, error)
	Buffered() bool
	End() client.Position
	Close()
}

// printAll prints a replay and closes it.
func (a *app) printAll(ctx context.Context, reader messageReader, as format.Format) error {
	return abandonable(ctx, func() error {
		defer reader.Close()
		return a.printMessages(ctx, reader, as)
	})
}

func (a *app) printMessages(ctx context.Context, reader messageReader, as format.Format) error {
	out := format.NewWriter(a.stdout, as)
	advance, finish := a.replayProgress(reader)
	defer finish()
	for {
		message, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return outputFailed(out.Flush())
		} else if err != nil {
			return cmp.Or(outputFailed(out.Flush()), err)
		}
		if err := out.WriteFrom(reader, message, false); err != nil {
			return outputFailed(cmp.Or(out.Flush(), err))
		}
		if reader.Buffered() {
			continue
		}
		if err := out.Flush(); err != nil {
			return outputFailed(err)
		}
		advance()
	}
}

// formatFlag declares --format for a command that prints messages, and returns a function that reads it.
func (a *app) formatFlag(cmd *cobra.Command) func() format.Format {
	chosen := format.Lines
	cmd.Flags().Var(&chosen, "format", "lines, length-prefixed or ndjson; --json means ndjson")
	return func() format.Format {
		if a.json && !cmd.Flags().Changed("format") {
			return format.NDJSON
		}
		return chosen
	}
}
