// Package gateway records a feed of orders, each exactly once, however often it is restarted.
package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/client/resume"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/feed"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

// Config describes a gateway.
type Config struct {
	Market market.Name
	// Name is the producer name. A later gateway of the same name fences this one.
	Name string
	Feed feed.Feed
	// Rate is in orders a second. Zero is as fast as the cluster takes them.
	Rate   uint
	Report func(market.Event)
}

// Run records the feed from the first order that the name has not stored. It returns nil once all
// that it sent is acknowledged, whether the feed ended or ctx did. If the cluster loses acknowledged
// orders, it says which, and sends them again.
func Run(ctx context.Context, c *client.Client, config Config) error {
	g := &gateway{Config: config, client: c}
	for {
		// A standby may lack orders that the input is to be compared with.
		err := g.record(client.PrimaryOnly(ctx))
		if !errors.Is(err, client.ErrLost) || ctx.Err() != nil {
			return err
		}
		g.loss = err
	}
}

type gateway struct {
	Config
	client       *client.Client
	acknowledged client.Sequence // how many of its orders
	loss         error           // that ended the last publisher
}

// record sends the feed through one publisher.
func (g *gateway) record(ctx context.Context) error {
	orders, err := g.Market.Orders(ctx, g.client)
	if err != nil {
		return err
	}
	onAck := func(_ client.Position, count int) { g.acknowledged += client.Sequence(count) }
	publisher, err := g.client.Publisher(ctx, orders.ID, client.PublisherOptions{Name: g.Name, OnAck: onAck})
	if err != nil {
		return err
	}
	stored := publisher.Next()
	if stored < g.acknowledged {
		g.Report(market.Event{
			What: market.Lost, At: uint64(stored), Had: uint64(g.acknowledged), Detail: g.loss.Error(),
		})
	}
	g.acknowledged = stored
	g.Report(market.Event{What: market.Started, At: uint64(stored)})
	earlier := storedOrders{reader: resume.NewReader(g.client, orders.ID, g.Name, 0)}
	defer earlier.reader.Close()
	failure := send(ctx, publisher, &earlier, g.Config)
	if err := publisher.Close(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	if failure != nil && ctx.Err() == nil {
		return failure
	}
	g.Report(market.Event{What: market.Finished, At: uint64(publisher.Next())})
	return nil
}

func send(ctx context.Context, publisher *client.Publisher, earlier *storedOrders, config Config) error {
	stored, read, began := publisher.Next(), client.Sequence(0), time.Now()
	var message []byte
	for order, err := range config.Feed {
		if err != nil {
			return err
		}
		if read++; read <= stored {
			if err := earlier.check(ctx, read-1, order); err != nil {
				return err
			}
			began = time.Now()
			continue
		}
		if config.Rate > 0 {
			time.Sleep(time.Until(began.Add(time.Duration(float64(read-stored-1) / float64(config.Rate) * float64(time.Second)))))
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		order.Sent = book.Stamp(time.Now().UnixNano())
		message = order.Append(message[:0])
		if _, err := publisher.PublishAsync(ctx, message); err != nil {
			return err
		}
	}
	if read < stored {
		return fmt.Errorf("%q has stored %d orders, but its input has only %d; give it the same input again, or use another name", config.Name, stored, read)
	}
	return nil
}

// storedOrders is what the gateway's name has stored, less what has been purged since.
type storedOrders struct {
	reader *resume.Reader
	next   *client.Message // read, and not yet compared
}

// check refuses to skip an order in the place of another one.
func (s *storedOrders) check(ctx context.Context, number client.Sequence, order book.Order) error {
	if s.next == nil || s.next.Sequence < number {
		message, err := s.reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return errors.New("the stored orders are purged, so the input cannot be compared with them; use another name")
		} else if err != nil {
			return err
		}
		s.next = &message
	}
	// The last field is when it was sent, which differs with each try.
	encoded := order.Append(nil)
	terms := encoded[:bytes.LastIndexByte(encoded, ',')+1]
	if s.next.Sequence == number && !bytes.HasPrefix(s.next.Data, terms) {
		return fmt.Errorf("order %d of the input is not the one that %q has stored; give it the same input again, or use another name",
			number+1, s.next.Producer)
	}
	return nil
}
