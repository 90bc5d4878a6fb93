// Package throwaway clears away the recordings that benchmarks and drills make for themselves.
package throwaway

import (
	"context"
	"errors"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// Remove stops and purges a channel's newest recording, if it has one. It goes by channel because a
// start whose outcome is unknown gave no id.
func Remove(ctx context.Context, c *client.Client, channel string) error {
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
