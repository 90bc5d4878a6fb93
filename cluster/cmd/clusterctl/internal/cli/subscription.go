package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
)

func init() { register("", receiveCommand) }

func (a *app) send(
	ctx context.Context, c *client.Client, selected *selector, rec, subscription string, options client.SendOptions,
) error {
	r, err := selected.find(ctx, c, rec)
	if err != nil {
		return err
	}
	if byTime := !options.Since.IsZero() || !options.Until.IsZero(); byTime {
		r, err = onlyRecordingOf(ctx, c, selected, rec, options.ReplayOptions)
		if err != nil {
			return err
		}
	}
	name, _, _ := selected.name(rec) // it has been found, so it is valid
	sent, err := c.SendName(ctx, name, subscription, options)
	if err != nil {
		return err
	}
	return report(a, sent, func(p page) {
		p.linef("replay %s of %s goes to the subscription %q", sent.ID, title(r), subscription)
	})
}

// onlyRecordingOf returns the recording that a time range lies in, since a subscription's replay is of one
// and its days.
func onlyRecordingOf(
	ctx context.Context, c *client.Client, selected *selector, rec string, options client.ReplayOptions,
) (client.Recording, error) {
	reader, err := selected.replay(ctx, c, rec, options)
	if err != nil {
		return client.Recording{}, err
	}
	defer reader.Close()
	if ids := reader.Recordings(); len(ids) > 1 {
		return client.Recording{}, fmt.Errorf("the time range covers the recordings %v, and --to takes one; "+
			"send each by its id", ids)
	}
	return c.Describe(ctx, reader.Recording())
}

func receiveCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "receive SUBSCRIPTION", GroupID: sectionRecord, Args: arguments,
		Short: "Print a replay that someone else asks for",
		Long: `Wait for a replay that "clusterctl replay --to" sends to this subscription, print it, and exit.

Replays wait their turn, oldest first. One whose receiver is interrupted, or replaced by another of
the same name, goes to the next receiver from its start.`,
		Example: "  clusterctl receive audit > audit.csv &\n  clusterctl replay orders --since 1h --to audit",
	}
	output := a.formatFlag(cmd)
	keep := cmd.Flags().Bool("keep", false, "go on to the next replay, until interrupted")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		return abandonable(ctx, func() error {
			for {
				if err := a.receive(ctx, c, args[0], output()); *keep && isGone(err) {
					a.notef("warning: %v", err)
				} else if err != nil || !*keep {
					return err
				}
			}
		})
	})
	return cmd
}

// isGone reports whether a replay ended in a way that no other receiver would get past.
func isGone(err error) bool {
	return errors.Is(err, client.ErrStopped) || errors.Is(err, client.ErrPurged) ||
		errors.Is(err, client.ErrTruncated) || errors.Is(err, client.ErrLost) || errors.Is(err, client.ErrConflict)
}

func (a *app) receive(ctx context.Context, c *client.Client, subscription string, as format.Format) error {
	delivery, err := c.Receive(ctx, subscription)
	if err != nil {
		return err
	}
	defer delivery.Close()
	err = a.printMessages(ctx, delivery.Reader, as)
	if err == nil || isGone(err) {
		return cmp.Or(delivery.Finish(ctx), err)
	}
	return err
}
