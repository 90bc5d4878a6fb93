//go:build deploy

package compose

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// producer is the only one of a recording at sync level 0, so each order belongs at the position of its number.
type producer struct {
	*testing.T
	client      *client.Client
	recording   client.RecordingID
	sent, acked atomic.Uint64
	pause       context.CancelFunc
	ended       chan error
}

func order(number uint64) string { return fmt.Sprintf("order %d", number) }

func produce(t *testing.T, c *client.Client) *producer {
	recording, err := c.Start(t.Context(), "orders", 1, client.StartOptions{SegmentSize: 256 << 10})
	harness.Must(t, err)
	sending, pause := context.WithCancel(t.Context())
	p := &producer{T: t, client: c, recording: recording.ID, pause: pause, ended: make(chan error, 1)}
	var misplaced atomic.Bool
	publisher, err := c.Publisher(t.Context(), recording.ID, client.PublisherOptions{OnAck: func(first client.Position, count int) {
		if p.acked.Add(uint64(count)) != uint64(first)+uint64(count) {
			misplaced.Store(true)
		}
	}})
	harness.Must(t, err)
	go func() {
		var err error
		for tick := time.Tick(time.Millisecond); err == nil && sending.Err() == nil; <-tick {
			_, err = publisher.PublishAsync(t.Context(), []byte(order(p.sent.Add(1)-1)))
		}
		if err = errors.Join(err, publisher.Close(t.Context())); misplaced.Load() {
			err = errors.New("an order was acknowledged at another's position")
		}
		p.ended <- err
	}()
	return p
}

// waitMore waits for the acknowledgement of orders that are sent after the call.
func (p *producer) waitMore() {
	p.Helper()
	goal := p.sent.Load() + 200
	harness.WaitFor(p.T, "more acknowledgements", func() bool { return p.acked.Load() >= goal || len(p.ended) > 0 })
	if len(p.ended) > 0 {
		p.Fatalf("the producer ended: %v", <-p.ended)
	}
}

func (p *producer) stop() {
	p.Helper()
	p.pause()
	if err := <-p.ended; err != nil || p.acked.Load() != p.sent.Load() {
		p.Fatalf("%d of %d orders were acknowledged: %v", p.acked.Load(), p.sent.Load(), err)
	}
}

// check reads one member's own files.
func (p *producer) check(member string) {
	p.Helper()
	reader, err := p.client.Replay(p.Context(), p.recording, client.ReplayOptions{Member: member})
	harness.Must(p.T, err)
	defer reader.Close()
	read := uint64(0)
	for message, err := range reader.Messages(p.Context()) {
		if err != nil || uint64(message.Position) != read || string(message.Data) != order(read) {
			p.Fatalf("%s has %q at %d, where %q is due: %v", member, message.Data, message.Position, order(read), err)
		}
		read++
	}
	if read != p.acked.Load() {
		p.Fatalf("%s has %d of %d acknowledged orders", member, read, p.acked.Load())
	}
}
