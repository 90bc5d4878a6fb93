package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
)

func init() { register("", replayCommand) }

func replayCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "replay REC", GroupID: sectionRecord, Args: arguments,
		Short: "Print a recording, and perhaps follow it live",
		Long: `Print a recording up to all that was acknowledged before the call, from any member.

REC is a recording's id, or a channel's name for its newest recording. The exit code is 0 only if
the whole range was printed. --follow rides out failovers, and ends when the recording is stopped or
--until has passed.

With --to, nothing is printed here: the replay waits in the cluster for "clusterctl receive".

` + timeHelp,
		Example: `  clusterctl replay orders > orders.csv
  clusterctl replay orders --from 1000 --length 10 --format ndjson
  clusterctl replay orders --since "2026-03-02 09:30" --until "2026-03-02 10:00"
  clusterctl replay 7 --since 5m --follow`,
	}
	var options client.ReplayOptions
	var from, length, bound whole
	output, selected, flags := a.formatFlag(cmd), newSelector(cmd), cmd.Flags()
	flags.Var(&from, "from", "first position, `POS`, if not the recording's start")
	flags.Var(&length, "length", "print at most this many messages")
	flags.Var((*moment)(&options.Since), "since", "only messages recorded at or after this time")
	flags.Var((*moment)(&options.Until), "until", "only messages recorded before this time")
	flags.BoolVarP(&options.Follow, "follow", "f", false, "merge into the live stream")
	flags.BoolVar(&options.ThroughStops, "through-stops", false, "with --follow, wait at a stop for the recording to be extended")
	flags.StringVar(&options.Member, "member", "", "read only from the files of the member of this `NAME`")
	to := flags.String("to", "", "send it to whoever receives the subscription of this `NAME`")
	flags.Var(&bound, "bound", "with --to, wait at position `POS` until \"replays bound\" raises it")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		if options.ThroughStops && !options.Follow {
			return usagef("--through-stops needs --follow")
		}
		if options.Length = length.value; from.value != nil {
			options.From = &client.Cursor{Position: client.Position(*from.value)}
		}
		if flags.Changed("to") {
			if flags.Changed("format") {
				return usagef("with --to, the receiver chooses the format")
			}
			return a.send(ctx, c, selected, args[0], *to, client.SendOptions{ReplayOptions: options, Bound: (*client.Position)(bound.value)})
		} else if bound.value != nil {
			return usagef("--bound needs --to; use --length for a replay of your own")
		}
		reader, err := selected.replay(ctx, c, args[0], options)
		if err != nil {
			return err
		}
		return abandonable(ctx, func() error {
			defer reader.Close()
			return a.printMessages(ctx, reader, output())
		})
	})
	return cmd
}

// replay is find for a reader. It needs no leader where the range is known to be committed.
func (s *selector) replay(ctx context.Context, c *client.Client, rec string, options client.ReplayOptions) (*client.Reader, error) {
	id, err := s.id(rec)
	if err != nil {
		return nil, err
	}
	if id == 0 {
		return c.ReplayChannel(ctx, rec, options)
	}
	reader, err := c.Replay(ctx, id, options)
	if options.Member == "" { // otherwise it may be the member that was not found
		err = suggestName(err, id)
	}
	return reader, err
}

func (a *app) printMessages(ctx context.Context, reader *client.Reader, as format.Format) error {
	out, watchNewlines := format.NewWriter(a.stdout, as), as == format.Lines
	advance, finish := a.replayProgress(reader)
	defer finish()
	for {
		message, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return outputFailed(out.Flush())
		} else if err != nil {
			return cmp.Or(outputFailed(out.Flush()), err)
		}
		if watchNewlines && bytes.IndexByte(message.Data, '\n') >= 0 {
			watchNewlines = false
			a.notef("warning: the message at position %d holds a newline, so it prints as several lines; --format length-prefixed or ndjson keeps messages apart", message.Position)
		}
		if err = out.Write(message); err == nil && !reader.Buffered() {
			err = out.Flush()
			advance()
		}
		if err != nil {
			return outputFailed(err)
		}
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
