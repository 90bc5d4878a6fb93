package demo

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// orders generates the same order flow every time, so what was sent need not be kept.
type orders struct {
	random *rand.Rand
	id     int
	cents  int
	line   []byte
}

func newOrders() *orders { return &orders{random: rand.New(rand.NewPCG(1, 2)), cents: 1_000_000} }

func (o *orders) next() []byte {
	o.id++
	o.cents = max(100, o.cents+o.random.IntN(11)-5)
	if o.id > 1 && o.random.IntN(4) == 0 {
		o.line = fmt.Appendf(o.line[:0], "%d,cancel,%d", o.id, 1+o.random.IntN(o.id-1))
	} else {
		side := []string{"buy", "sell"}[o.random.IntN(2)]
		o.line = fmt.Appendf(o.line[:0], "%d,limit,%s,%d,%d.%02d", o.id, side, 1+o.random.IntN(500), o.cents/100, o.cents%100)
	}
	return o.line
}

// flow publishes orders at a steady pace until it is finished.
type flow struct {
	publisher    *client.Publisher
	stop, exited chan struct{}
	acknowledged atomic.Uint64

	// These may be read once exited is closed.
	err, misplaced error
	lastAck        time.Time
	longestPause   time.Duration
}

func startFlow(ctx context.Context, c *client.Client, id client.RecordingID) (f *flow, err error) {
	f = &flow{stop: make(chan struct{}), exited: make(chan struct{})}
	if f.publisher, err = c.Publisher(ctx, id, client.PublisherOptions{OnAck: f.onAck}); err != nil {
		return nil, err
	}
	go func() {
		defer close(f.exited)
		f.err = f.publish(ctx)
		if err := f.publisher.Close(ctx); err != nil {
			f.err = err
		}
	}()
	return f, nil
}

func (f *flow) publish(ctx context.Context) error {
	const burst, every = 200, 5 * time.Millisecond
	tick := time.NewTicker(every)
	defer tick.Stop()
	for source := newOrders(); ; {
		select {
		case <-f.stop:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick.C:
		}
		for range burst {
			if _, err := f.publisher.PublishAsync(ctx, source.next()); err != nil {
				return err
			}
		}
	}
}

func (f *flow) onAck(first client.Position, count int) {
	if due := client.Position(f.acknowledged.Load()); first != due && f.misplaced == nil {
		f.misplaced = fmt.Errorf("order %d was acknowledged at position %d", due, first)
	}
	now := time.Now()
	if !f.lastAck.IsZero() {
		f.longestPause = max(f.longestPause, now.Sub(f.lastAck))
	}
	f.lastAck = now
	f.acknowledged.Add(uint64(count))
}

// advance waits until a good many more orders are acknowledged, and returns how many are in all.
func (f *flow) advance() (uint64, error) {
	const stretch = 20_000
	for target := f.acknowledged.Load() + stretch; f.acknowledged.Load() < target; {
		select {
		case <-f.exited:
			return 0, fmt.Errorf("the producer failed: %w", f.err)
		case <-time.After(5 * time.Millisecond):
		}
	}
	return f.acknowledged.Load(), nil
}

// finish returns how many orders were sent, once each is acknowledged at its own position.
func (f *flow) finish() (uint64, error) {
	close(f.stop)
	<-f.exited
	if f.err != nil {
		return 0, fmt.Errorf("the producer failed: %w", f.err)
	}
	return uint64(f.publisher.Next()), f.misplaced
}

// compare replays one member's own files, and checks that they hold exactly the orders sent.
func compare(ctx context.Context, c *client.Client, id client.RecordingID, member string, sent uint64) error {
	reader, err := c.Replay(ctx, id, client.ReplayOptions{Member: member})
	if err != nil {
		return err
	}
	defer reader.Close()
	source, read := newOrders(), uint64(0)
	for message, err := range reader.Messages(ctx) {
		if err != nil {
			return err
		}
		if want := source.next(); !bytes.Equal(message.Data, want) {
			return fmt.Errorf("position %d holds %q, but %q was sent", message.Position, message.Data, want)
		}
		read++
	}
	if read != sent {
		return fmt.Errorf("it holds %d orders, but %d were sent", read, sent)
	}
	return nil
}
