// Package throwaway names and clears away the recordings that benchmarks and drills make for themselves.
package throwaway

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// Channel returns a name that nothing else uses.
func Channel(purpose string) string { return fmt.Sprintf("%s-%016x", purpose, rand.Uint64()) }

// Remove stops and purges the channel's recording, even after ctx has ended. It returns the outcome of
// the work that used it, with a failure of its own added.
func Remove(ctx context.Context, c *client.Client, channel string, outcome error) error {
	err := remove(context.WithoutCancel(ctx), c, channel)
	if err == nil {
		return outcome
	}
	err = fmt.Errorf("the recording of channel %s may be left over, so stop and purge it: %w", channel, err)
	if outcome == nil {
		return err
	}
	return fmt.Errorf("%s; %w", outcome.Error(), err) // only its text, so that an interrupt cannot hide this
}

// remove goes by channel because a start whose outcome is unknown gave no id.
func remove(ctx context.Context, c *client.Client, channel string) error {
	recording, err := c.Newest(ctx, client.Filter{Channel: channel})
	if errors.Is(err, client.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if _, err := c.Stop(ctx, recording.ID); err != nil {
		return err
	}
	return c.Purge(ctx, recording.ID)
}
