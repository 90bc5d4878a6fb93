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

// OrdersChannel is what gateways write. Stopping it closes the market.
func (n Name) OrdersChannel() client.Name { return n.channel("orders") }

// TradesChannel is what the active engine writes. A trade's position is its number, through all days.
func (n Name) TradesChannel() client.Name { return n.channel("trades") }

func (n Name) channel(what string) client.Name {
	return client.Name{Text: string(n) + "/" + what, ByName: true}
}

// Orders returns the present day of the orders. Like Trades and Lease, it starts the channel if there is none.
func (n Name) Orders(ctx context.Context, c *client.Client) (client.Recording, error) {
	return open(ctx, c, n.OrdersChannel(), 0)
}

// Trades returns the present day of the trades.
func (n Name) Trades(ctx context.Context, c *client.Client) (client.Recording, error) {
	return open(ctx, c, n.TradesChannel(), 0)
}

// Lease returns the recording of the active engine's heartbeats. Its segments are small, so that retention
// can keep little of it.
func (n Name) Lease(ctx context.Context, c *client.Client) (client.Recording, error) {
	return open(ctx, c, n.channel("lease"), 64<<10)
}

// open prefers a stopped recording to a new one, since a market's recordings belong together.
func open(ctx context.Context, c *client.Client, channel client.Name, segmentSize int64) (client.Recording, error) {
	recording, err := c.Newest(ctx, client.Filter{Channel: channel.Text})
	if errors.Is(err, client.ErrNotFound) {
		return c.Start(ctx, channel.Text, 1, client.StartOptions{SegmentSize: segmentSize})
	}
	return recording, err
}

// Outage reports whether the cluster may yet come back.
func Outage(err error) bool {
	if errors.Is(err, client.ErrLost) {
		return false // a publisher's error may be both that and an unknown outcome
	}
	return errors.Is(err, client.ErrUnavailable) || errors.Is(err, client.ErrBlocked) ||
		errors.Is(err, client.ErrOutcomeUnknown)
}

// LostFrom returns the position from which an error says that messages were lost, if it says so.
func LostFrom(err error) (_ client.Position, lost bool) {
	refusal, refused := errors.AsType[*client.Error](err)
	if !refused || refusal.Position == nil || !errors.Is(err, client.ErrLost) {
		return 0, false
	}
	return *refusal.Position, true
}

// What is a kind of event.
type What string

const (
	Started  What = "started"  // At orders were in the snapshot, or stored by the gateway's name; or trades were committed
	Live     What = "live"     // the engine has merged into the live stream, after At orders
	Active   What = "active"   // it publishes trades, from number At
	Standby  What = "standby"  // it has found that another engine took over
	Snapshot What = "snapshot" // it has saved its book as of At orders
	// Lost follows a loss in the cluster. A gateway sends its orders from At up to Had again, and a drop copy has set
	// those trades aside. An engine drops its book of Had orders, and starts again.
	Lost     What = "lost"
	Warning  What = "warning"
	Finished What = "finished" // after At orders
)

// Event is a line of the output of a gateway, an engine or a drop copy.
type Event struct {
	What   What          `json:"event"`
	At     uint64        `json:"at"`
	Had    uint64        `json:"had,omitempty"`
	Detail string        `json:"detail,omitempty"`
	Book   *book.Summary `json:"book,omitempty"`
}
