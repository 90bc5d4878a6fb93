// Package probe publishes a steady flow of numbered orders, remembers every acknowledgement, and
// checks the members' files against them.
package probe

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// appendOrder depends on the number alone, so what was sent need not be kept.
func appendOrder(line []byte, number int) []byte {
	random := rand.New(rand.NewPCG(uint64(number), 1))
	if number > 0 && random.IntN(4) == 0 {
		return fmt.Appendf(line, "%d,cancel,%d", number, random.IntN(number))
	}
	side := []string{"buy", "sell"}[random.IntN(2)]
	cents := 9_900 + random.IntN(200)
	return fmt.Appendf(line, "%d,limit,%s,%d,%d.%02d", number, side, 1+random.IntN(500), cents/100, cents%100)
}

// Probe is one producer. Finish it after use.
type Probe struct {
	client    *client.Client
	recording client.RecordingID
	burst     int
	stop      chan struct{}

	// These are the present publisher's. There is a new one after each loss.
	publisher *client.Publisher
	first     int // the number of its first order
	exited    chan struct{}
	err       error // may be read once exited is closed

	mu            sync.Mutex
	acknowledged  []client.Position
	givenUp       []int
	earlierLosses int // how many of those were given up before the latest loss
	lastAck       time.Time
	longestPause  time.Duration
}

// Start publishes a burst of orders every millisecond, until Finish or the end of ctx.
func Start(ctx context.Context, c *client.Client, id client.RecordingID, burst int) (*Probe, error) {
	p := &Probe{client: c, recording: id, burst: burst, stop: make(chan struct{})}
	if err := p.begin(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

// begin starts a publisher, once any earlier one has exited.
func (p *Probe) begin(ctx context.Context) error {
	publisher, err := p.client.Publisher(ctx, p.recording, client.PublisherOptions{OnAck: p.onAck})
	if err != nil {
		return err
	}
	p.first, _ = p.Acknowledged()
	p.publisher, p.exited, p.err = publisher, make(chan struct{}), nil
	go func() {
		defer close(p.exited)
		err := p.publish(ctx)
		if closing := p.publisher.Close(ctx); closing != nil {
			err = closing
		}
		if err != nil {
			p.err = fmt.Errorf("the producer failed: %w", err)
		}
	}()
	return nil
}

func (p *Probe) sent() int { return p.first + int(p.publisher.Next()) }

func (p *Probe) publish(ctx context.Context) error {
	var line []byte
	for number, tick := p.first, time.Tick(time.Millisecond); ; {
		select {
		case <-p.stop:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick:
		}
		for range p.burst {
			line = appendOrder(line[:0], number)
			if _, err := p.publisher.PublishAsync(ctx, line); err != nil {
				return err
			}
			number++
		}
	}
}

func (p *Probe) onAck(first client.Position, count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if !p.lastAck.IsZero() {
		p.longestPause = max(p.longestPause, now.Sub(p.lastAck))
	}
	p.lastAck = now
	for i := range client.Position(count) {
		p.acknowledged = append(p.acknowledged, first+i)
	}
}

// Acknowledged returns how many orders are acknowledged or given up, and the position after the last.
func (p *Probe) Acknowledged() (count int, end client.Position) {
	p.mu.Lock()
	defer p.mu.Unlock()
	count = len(p.acknowledged)
	if count > 0 {
		end = p.acknowledged[count-1] + 1
	}
	return count, end
}

// AwaitAck waits for the next acknowledgement.
func (p *Probe) AwaitAck(ctx context.Context) error {
	count, _ := p.Acknowledged()
	return p.await(ctx, count+1)
}

// Advance waits until so many orders that are published after the call are acknowledged.
func (p *Probe) Advance(ctx context.Context, orders int) error {
	return p.await(ctx, p.sent()+orders)
}

// await needs no deadline, since the publisher fails when it makes no progress.
func (p *Probe) await(ctx context.Context, goal int) error {
	for {
		if count, _ := p.Acknowledged(); count >= goal {
			return nil
		}
		select {
		case <-p.exited:
			return p.err
		default:
		}
		if !wait.Sleep(ctx, time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}

// TakePause returns the longest time without an acknowledgement since it was last called. A pause
// that is not over counts too.
func (p *Probe) TakePause() (pause time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.lastAck.IsZero() {
		pause = max(p.longestPause, time.Since(p.lastAck))
		p.longestPause = 0
	}
	return pause
}

// Finish stops publishing and waits for the last acknowledgement. The history is true even beside an error.
func (p *Probe) Finish() (History, error) {
	close(p.stop)
	<-p.exited
	return History{Sent: p.sent(), Acknowledged: p.acknowledged, GivenUp: p.givenUp}, p.err
}
