// Package market names what the gateways and engines of one market share.
package market

import (
	"context"
	"errors"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
)

// Name begins the names of a market's channels.
type Name string

// Orders is the recording that gateways write. Stopping it closes the market.
func (n Name) Orders(ctx context.Context, c *client.Client) (client.RecordingID, error) {
	return n.open(ctx, c, "orders", 0)
}

// Trades is the recording that the active engine writes. A trade's position is its number.
func (n Name) Trades(ctx context.Context, c *client.Client) (client.RecordingID, error) {
	return n.open(ctx, c, "trades", 0)
}

// Lease is the recording of the active engine's heartbeats. Its segments are small, to be purged often.
func (n Name) Lease(ctx context.Context, c *client.Client) (client.RecordingID, error) {
	return n.open(ctx, c, "lease", 64<<10)
}

// open prefers a stopped recording to a new one, since a market's recordings belong together.
func (n Name) open(ctx context.Context, c *client.Client, what string, segmentSize int64) (client.RecordingID, error) {
	channel := string(n) + "/" + what
	recording, err := c.Newest(ctx, client.Filter{Channel: channel})
	if errors.Is(err, client.ErrNotFound) {
		recording, err = c.Start(ctx, channel, 1, client.StartOptions{SegmentSize: segmentSize})
	}
	return recording.ID, err
}

// What is a kind of event.
type What string

const (
	Started  What = "started"  // At orders were in the snapshot, or stored by the gateway's name
	Live     What = "live"     // the engine has merged into the live stream, after At orders
	Active   What = "active"   // it publishes trades, from number At
	Standby  What = "standby"  // it has found that another engine took over
	Snapshot What = "snapshot" // it has saved its book as of At orders
	Warning  What = "warning"
	Finished What = "finished" // after At orders
)

// Event is a line of a gateway's or an engine's output.
type Event struct {
	What   What          `json:"event"`
	At     uint64        `json:"at"`
	Detail string        `json:"detail,omitempty"`
	Book   *book.Summary `json:"book,omitempty"`
}
