package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// selector reads a REC argument: a recording's id, or a channel's name for its newest recording.
type selector struct{ byName bool }

func newSelector(cmd *cobra.Command) *selector {
	s := &selector{}
	cmd.Flags().BoolVar(&s.byName, "by-name", false, "take REC as a channel's name even if it is a number")
	return s
}

// id returns the id that rec is, or zero if it is a name. The answer never depends on what exists,
// so a purged id cannot come to mean some channel.
func (s *selector) id(rec string) (client.RecordingID, error) {
	if rec == "" {
		return 0, usagef("REC is empty; give a recording's id or a channel's name")
	}
	id, err := strconv.ParseUint(rec, 10, 64)
	if err != nil || s.byName || rec[0] == '0' {
		return 0, nil
	}
	return client.RecordingID(id), nil
}

func (s *selector) find(ctx context.Context, c *client.Client, rec string) (client.Recording, error) {
	id, err := s.id(rec)
	if err != nil {
		return client.Recording{}, err
	}
	if id == 0 {
		return c.Newest(ctx, client.Filter{Channel: rec})
	}
	recording, err := c.Describe(ctx, id)
	return recording, suggestName(err, id)
}

func suggestName(err error, id client.RecordingID) error {
	if errors.Is(err, client.ErrNotFound) {
		return fmt.Errorf("%w; for a channel named %d, add --by-name", err, id)
	}
	return err
}

// onRecording gives cmd an action on the recording that its first argument names.
func (a *app) onRecording(cmd *cobra.Command, do func(context.Context, *client.Client, client.Recording) error) *cobra.Command {
	selected := newSelector(cmd)
	if cmd.Args == nil {
		cmd.Args = arguments
	}
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		recording, err := selected.find(ctx, c, args[0])
		if err != nil {
			return err
		}
		return do(ctx, c, recording)
	})
	return cmd
}

// onPosition is onRecording for a command whose arguments are REC POS.
func (a *app) onPosition(cmd *cobra.Command, do func(context.Context, *client.Client, client.Recording, client.Position) error) *cobra.Command {
	var position client.Position
	cmd.Args = cobra.MatchAll(arguments, func(_ *cobra.Command, args []string) (err error) {
		position, err = parsePosition(args[1])
		return err
	})
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, recording client.Recording) error {
		return do(ctx, c, recording, position)
	})
}
