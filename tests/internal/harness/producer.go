package harness

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// Load describes a producer's messages.
type Load struct {
	// Size is each message's length, 64 by default. It is at least what its name and number take.
	Size int
	// Rate is the most messages a second after Start, 1,000 by default.
	Rate int
	// Client, if set, replaces a client with the harness's patience.
	Client *client.Client
}

// Producer publishes numbered messages, and remembers the position of each acknowledgement.
type Producer struct {
	// Name begins each of its messages.
	Name      string
	Recording client.RecordingID

	c         *Cluster
	load      Load
	publisher *client.Publisher
	pause     context.CancelFunc
	running   sync.WaitGroup

	mu          sync.Mutex
	sent, acked int
	acks        history
	err         error
}

// Producer connects a new producer, which sends nothing yet.
func (c *Cluster) Producer(id client.RecordingID, load Load) *Producer {
	c.t.Helper()
	c.producers++
	load.Size, load.Rate = cmp.Or(load.Size, 64), cmp.Or(load.Rate, 1000)
	if load.Client == nil {
		load.Client = c.Client()
	}
	p := &Producer{Name: fmt.Sprintf("p%d", c.producers), Recording: id, c: c, load: load, pause: func() {}}
	var err error
	p.publisher, err = load.Client.Publisher(c.t.Context(), id, client.PublisherOptions{OnAck: p.onAck})
	Must(c.t, err)
	c.t.Cleanup(func() { _ = p.Abandon() })
	return p
}

func (p *Producer) onAck(first client.Position, count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.acks.add(run{p.Name, p.acked, first, count})
	p.acked += count
}

// Message is the producer's message of that number, from 0.
func (p *Producer) Message(number int) []byte { return message(p.Name, number, p.load.Size) }

func (p *Producer) queue(ctx context.Context, count int) error {
	for range count {
		if _, err := p.publisher.PublishAsync(ctx, p.Message(p.Sent())); err != nil {
			return err
		}
		p.mu.Lock()
		p.sent++
		p.mu.Unlock()
	}
	return nil
}

// Queue publishes messages without waiting for their acknowledgements.
func (p *Producer) Queue(count int) {
	p.c.t.Helper()
	Must(p.c.t, p.queue(p.c.t.Context(), count))
}

// Send publishes messages and waits until all are acknowledged.
func (p *Producer) Send(count int) *Producer {
	p.c.t.Helper()
	p.Queue(count)
	Must(p.c.t, p.Flush())
	return p
}

// Start publishes in the background until Stop, Pause or an error.
func (p *Producer) Start() *Producer {
	var ctx context.Context
	ctx, p.pause = context.WithCancel(p.c.t.Context())
	p.running.Go(func() {
		period := max(10*time.Millisecond, time.Second/time.Duration(p.load.Rate))
		for tick := time.Tick(period); ctx.Err() == nil; {
			if err := p.queue(ctx, max(p.load.Rate/100, 1)); err != nil && ctx.Err() == nil {
				p.mu.Lock()
				p.err = err
				p.mu.Unlock()
				return
			}
			select {
			case <-tick:
			case <-ctx.Done():
			}
		}
	})
	return p
}

// Pause ends the background publishing, and waits for no acknowledgement.
func (p *Producer) Pause() {
	p.pause()
	p.running.Wait()
}

// Flush pauses, waits for the outcome of all that was sent, and returns the producer's error.
func (p *Producer) Flush() error {
	p.Pause()
	return cmp.Or(p.publisher.Flush(p.c.t.Context()), p.Err())
}

// Stop is Flush for a producer that must have every message acknowledged. It may be started again.
func (p *Producer) Stop() {
	p.c.t.Helper()
	if err := p.Flush(); err != nil || p.Acked() != p.Sent() {
		p.c.t.Fatalf("%s had %d of %d messages acknowledged: %v", p.Name, p.Acked(), p.Sent(), err)
	}
}

// Abandon disconnects at once and resends nothing, as a producer that crashed.
func (p *Producer) Abandon() error {
	p.Pause()
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return p.publisher.Close(ended)
}

// Sent counts the messages that were published.
func (p *Producer) Sent() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sent
}

// Acked counts the messages that were acknowledged.
func (p *Producer) Acked() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.acked
}

// End is the position after the last acknowledged message.
func (p *Producer) End() client.Position {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.acks.end()
}

// Err is what ended the background publishing, if anything did.
func (p *Producer) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// WaitMore waits until count messages that are published after the call are acknowledged.
func (p *Producer) WaitMore(count int) {
	p.c.t.Helper()
	goal := p.Sent() + count
	WaitFor(p.c.t, fmt.Sprintf("%s to have %d messages acknowledged", p.Name, goal), func() bool { return p.Acked() >= goal || p.Err() != nil })
	Must(p.c.t, p.Err())
}
