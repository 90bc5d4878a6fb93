package harness

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// Reader reads in the background, and checks each message as it comes.
type Reader struct {
	c     *Cluster
	start client.Position
	ended chan struct{}

	mu   sync.Mutex
	seen history
	err  error
}

// Follow starts a reader that follows a recording from its start. Member may be nil, for any.
func (c *Cluster) Follow(id client.RecordingID, member *Member) *Reader {
	c.t.Helper()
	options := client.ReplayOptions{Follow: true}
	if member != nil {
		options.Member = member.Name
	}
	return c.Read(id, options)
}

// Read starts a reader with any options.
func (c *Cluster) Read(id client.RecordingID, options client.ReplayOptions) *Reader {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.t.Context())
	c.t.Cleanup(cancel)
	source, err := c.Client().Replay(ctx, id, options)
	Must(c.t, err)
	r := &Reader{c: c, start: source.Cursor().Position, ended: make(chan struct{})}
	c.t.Cleanup(func() { <-r.ended })
	go func() {
		defer close(r.ended)
		defer source.Close()
		for message, err := range source.Messages(ctx) {
			r.mu.Lock()
			if err == nil {
				err = r.seen.read(message.Position, message.Data)
			}
			r.err = err
			r.mu.Unlock()
			if err != nil {
				return
			}
		}
	}()
	return r
}

// Position is that of the next message to be read.
func (r *Reader) Position() client.Position {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(r.start, r.seen.end())
}

// Ended reports whether the reader has reached the end of its range, or failed.
func (r *Reader) Ended() bool {
	select {
	case <-r.ended:
		return true
	default:
		return false
	}
}

// Wait waits for the reader to end, and returns its error.
func (r *Reader) Wait() error {
	r.c.t.Helper()
	WaitFor(r.c.t, "the reader to end", r.Ended)
	return r.err
}

// Saw waits until the reader has passed all that was acknowledged to the producers, and checks what
// it read as Intact does.
func (r *Reader) Saw(producers ...*Producer) {
	r.c.t.Helper()
	for _, p := range producers {
		WaitFor(r.c.t, fmt.Sprintf("the reader to reach %d", p.End()), func() bool { return r.Position() >= p.End() || r.Ended() })
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	Must(r.c.t, r.err)
	if err := r.seen.check(r.start, producers); err != nil {
		r.c.t.Fatalf("what the reader saw is wrong: %v", err)
	}
}

// Intact checks the producers' recording in each awake member's own files. Every acknowledged
// message must be there once, in order, at its position, unless it lies before the recording's
// start. Besides those there may only be unacknowledged messages of the same producers, and the
// members must agree. It returns the recording's end. Stop the producers first.
func (c *Cluster) Intact(producers ...*Producer) client.Position {
	c.t.Helper()
	var first *Reader
	for _, m := range c.Awake() {
		r := c.Read(producers[0].Recording, client.ReplayOptions{Member: m.Name})
		err := r.Wait()
		if err == nil {
			err = r.seen.check(r.start, producers)
		}
		if err != nil {
			c.t.Fatalf("%s's copy is not intact: %v", m.Name, err)
		}
		if first == nil {
			first = r
		} else if !slices.Equal(r.seen, first.seen) {
			c.t.Fatalf("%s has %v, and %s has %v", m.Name, r.seen, c.Awake()[0].Name, first.seen)
		}
	}
	if first == nil {
		c.t.Fatal("no member is awake")
	}
	return first.Position()
}

// Printed checks the output of a "clusterctl replay" from position 0, as Intact does.
func (c *Cluster) Printed(output string, producers ...*Producer) {
	c.t.Helper()
	var seen history
	for line := range strings.Lines(output) {
		Must(c.t, seen.read(seen.end(), []byte(strings.TrimSuffix(line, "\n"))))
	}
	if err := seen.check(0, producers); err != nil {
		c.t.Fatalf("what replay printed is wrong: %v", err)
	}
}
