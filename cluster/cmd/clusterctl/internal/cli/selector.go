package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// selector reads a REC argument, as client.Name describes.
type selector struct {
	byName, byID bool
	stream       int32
	flags        *pflag.FlagSet
}

func newSelector(cmd *cobra.Command) *selector {
	s := &selector{flags: cmd.Flags()}
	s.flags.BoolVar(&s.byName, "by-name", false, "take REC as a channel's name even if it is a number")
	s.flags.BoolVar(&s.byID, "by-id", false, "take REC as an id even if a channel has that name")
	s.flags.Int32Var(&s.stream, "stream", 0, "the channel's stream `N`; needed if several are active")
	return s
}

// name returns what rec says, and the id that it is, or zero if it is a channel's name.
func (s *selector) name(rec string) (client.Name, client.RecordingID, error) {
	name := client.Name{Text: rec, ByName: s.byName, ByID: s.byID}
	if s.flags.Changed("stream") {
		name.Stream = new(client.StreamID(s.stream))
	}
	id, err := name.ID()
	if err != nil {
		return name, 0, usagef("REC: %w", err)
	}
	return name, id, nil
}

// finder is Client.Find or Client.FindNewestDay.
type finder func(*client.Client, context.Context, client.Name) (client.Recording, error)

func (s *selector) find(ctx context.Context, c *client.Client, rec string) (client.Recording, error) {
	return s.findWith(ctx, c, rec, (*client.Client).Find)
}

func (s *selector) findWith(ctx context.Context, c *client.Client, rec string, find finder) (client.Recording, error) {
	name, id, err := s.name(rec)
	if err != nil {
		return client.Recording{}, err
	}
	recording, err := find(c, ctx, name)
	return recording, suggestName(err, id)
}

func suggestName(err error, id client.RecordingID) error {
	if id != 0 && errors.Is(err, client.ErrNotFound) {
		return fmt.Errorf("%w; for a channel named %d, add --by-name", err, id)
	}
	return err
}

// onRecording gives cmd an action on the recording that its first argument names.
func (a *app) onRecording(
	cmd *cobra.Command, do func(context.Context, *client.Client, client.Recording) error,
) *cobra.Command {
	return a.onFound(cmd, (*client.Client).Find, do)
}

// onChain is onRecording for what belongs to all days. The action gets the newest, even by an expired first day's id.
func (a *app) onChain(
	cmd *cobra.Command, do func(context.Context, *client.Client, client.Recording) error,
) *cobra.Command {
	return a.onFound(cmd, (*client.Client).FindNewestDay, do)
}

func (a *app) onFound(
	cmd *cobra.Command, find finder, do func(context.Context, *client.Client, client.Recording) error,
) *cobra.Command {
	selected := newSelector(cmd)
	if cmd.Args == nil {
		cmd.Args = arguments
	}
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		recording, err := selected.findWith(ctx, c, args[0], find)
		if err != nil {
			return err
		}
		return do(ctx, c, recording)
	})
	return cmd
}

// namesChannel reports whether the REC of a command from onRecording is a channel's name, and so means all its days.
func namesChannel(cmd *cobra.Command) bool {
	byName, _ := cmd.Flags().GetBool("by-name")
	id, _ := client.Name{Text: cmd.Flags().Arg(0), ByName: byName}.ID() // it has been found, so it is valid
	return id == 0
}

// onPosition is onRecording for a command whose arguments are REC POS.
func (a *app) onPosition(
	cmd *cobra.Command, do func(context.Context, *client.Client, client.Recording, client.Position) error,
) *cobra.Command {
	var position client.Position
	cmd.Args = cobra.MatchAll(arguments, func(_ *cobra.Command, args []string) (err error) {
		position, err = parsePosition(args[1])
		return err
	})
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, recording client.Recording) error {
		return do(ctx, c, recording, position)
	})
}
