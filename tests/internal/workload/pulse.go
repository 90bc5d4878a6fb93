package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// Beat is the time between two messages of a Pulse.
const Beat = 20 * time.Millisecond

// Pulse is a steady producer and its following readers, on a recording that nobody else touches. Unlike
// the other clients they never rest, so whatever holds them up is the cluster's doing.
type Pulse struct {
	lane    *Lane
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	sent    []time.Duration // when each message was
	clients []*pulseClient  // the producer, and then the readers
}

// pulseClient is how far the producer or a reader has come.
type pulseClient struct {
	name    string
	done    int // how many messages were acknowledged to it, or read by it
	longest Lag // for one of those
	err     error
}

// Lag is the longest that a client has waited for a message, from when that was sent.
type Lag struct {
	Client       string
	From, Length time.Duration
}

// orLonger returns the longer of the lag, and one of the same client's between two times.
func (l Lag) orLonger(from, until time.Duration) Lag {
	if until-from > l.Length {
		l.From, l.Length = from, until-from
	}
	return l
}

// PulseLanes returns a lane at each sync level, for pulses alone.
func PulseLanes(calls context.Context, j *Journal) (lanes []*Lane) {
	for level := range client.SyncLevel(3) {
		channel := Channel(fmt.Sprint("pulse", int(level)))
		lanes = append(lanes, &Lane{Journal: j, Channel: channel, Level: level, Calls: calls})
	}
	return lanes
}

// Readers returns a client for each member, which names that member first. So every follower gets a reader.
func Readers(addresses []string, options client.Options) (readers []*client.Client, err error) {
	for i := range addresses {
		reader, err := client.New(slices.Concat(addresses[i:], addresses[:i]), options)
		if err != nil {
			return nil, err
		}
		readers = append(readers, reader)
	}
	return readers, nil
}

// StartPulse starts a new recording on one of the PulseLanes.
func (l *Lane) StartPulse(writer *client.Client, readers []*client.Client) (*Pulse, error) {
	if err := l.Open(writer); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(l.Calls)
	p := &Pulse{lane: l, stop: stop}
	producer := p.add("the producer")
	for i, c := range readers {
		reader := p.add(fmt.Sprint("reader ", i+1))
		p.running.Go(func() {
			arrived := func() { p.advance(reader, nil) }
			if err := l.read(c, l.Recording(), client.ReplayOptions{Follow: true}, "", arrived); err != nil {
				p.advance(reader, err)
			}
		})
	}
	p.running.Go(func() {
		more := func() bool { return p.nextBeat(ctx) }
		err := l.publish(writer, "", more, func(err error) { p.advance(producer, err) })
		if err = cmp.Or(err, l.Change(writer, check.Stop, l.Recording(), 0)); err != nil {
			p.advance(producer, err)
		}
	})
	return p, nil
}

func (p *Pulse) add(name string) *pulseClient {
	name += " on " + p.lane.Channel
	c := &pulseClient{name: name, longest: Lag{Client: name}}
	p.clients = append(p.clients, c)
	return c
}

func (p *Pulse) nextBeat(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(Beat):
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent = append(p.sent, p.lane.Now())
	return true
}

// advance notes that a client has its next message, or has failed.
func (p *Pulse) advance(c *pulseClient, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case c.err != nil:
	case err != nil:
		c.err = fmt.Errorf("%s has failed: %w", c.name, err)
	case c.done == len(p.sent):
		c.err = fmt.Errorf("%s has more messages than were sent", c.name)
	default:
		c.longest = c.longest.orLonger(p.sent[c.done], p.lane.Now())
		c.done++
	}
}

// each shows visit every client of the pulses, with when each message of its pulse was sent.
func each(pulses []*Pulse, visit func(c *pulseClient, sent []time.Duration, now time.Duration)) {
	for _, p := range pulses {
		p.mu.Lock()
		for _, c := range p.clients {
			visit(c, p.sent, p.lane.Now())
		}
		p.mu.Unlock()
	}
}

// AllPassed returns nil once every client has a message that was sent after a time.
func AllPassed(pulses []*Pulse, since time.Duration) (err error) {
	each(pulses, func(c *pulseClient, sent []time.Duration, _ time.Duration) {
		if c.done == 0 || sent[c.done-1] <= since {
			err = cmp.Or(err, c.err, fmt.Errorf("%s has no message that was sent after %v", c.name, since))
		}
	})
	return err
}

// Longest returns the longest lag so far, which may still last, and the error of any client that has failed.
func Longest(pulses []*Pulse) (longest Lag, err error) {
	each(pulses, func(c *pulseClient, sent []time.Duration, now time.Duration) {
		lag := c.longest
		if c.done < len(sent) {
			lag = lag.orLonger(sent[c.done], now)
		}
		if lag.Length > longest.Length {
			longest = lag
		}
		err = cmp.Or(err, c.err)
	})
	return longest, err
}

// Stop has the producer finish, and then stop the recording.
func (p *Pulse) Stop() { p.stop() }

// Wait returns once the readers have read all that there was before Stop, or the lane's calls have ended.
func (p *Pulse) Wait() { p.running.Wait() }
