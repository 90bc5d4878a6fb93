// Package resume compares an input with what a named producer has stored already. A resent message
// may be skipped only if it is the one that was stored under its number.
package resume

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
)

// Reader reads one producer's messages out of a recording and the other days of its chain. It opens its replay
// at the first call.
type Reader struct {
	client    *client.Client
	recording client.RecordingID
	producer  string
	from      client.Position
	day       *day // being read; nil until the first call
	replay    *client.Reader
}

// NewReader returns a reader of the messages at or after a position. Close it after use.
func NewReader(c *client.Client, id client.RecordingID, producer string, from client.Position) *Reader {
	return &Reader{client: c, recording: id, producer: producer, from: from}
}

// Next returns the producer's next message that has not been purged, or io.EOF.
func (r *Reader) Next(ctx context.Context) (client.Message, error) {
	for {
		message, err := r.nextOfAnyone(ctx)
		purged, _ := errors.AsType[*client.Error](err)
		switch {
		case purged != nil && purged.Code == client.ErrPurged && purged.Position != nil:
			r.Close()
			r.from = *purged.Position
		case r.day != nil && r.day.next != nil && (errors.Is(err, io.EOF) || errors.Is(err, client.ErrNotFound)):
			r.Close() // the day is read, or has expired
			r.day = r.day.next
		case err != nil || message.Producer == r.producer:
			return message, err
		}
	}
}

func (r *Reader) nextOfAnyone(ctx context.Context) (client.Message, error) {
	if r.replay == nil {
		if err := r.open(ctx); err != nil {
			return client.Message{}, err
		}
	}
	return r.replay.Next(ctx)
}

// open begins the replay of the present day, or of the first.
func (r *Reader) open(ctx context.Context) (err error) {
	ctx = client.PrimaryOnly(ctx) // what a standby lacks would pass for never stored
	if r.day == nil {
		days, err := r.findDays(ctx)
		if err != nil {
			return err
		}
		r.day = linked(days)
	}
	from := client.Cursor{Position: max(r.from, r.day.start)}
	r.replay, err = r.client.Replay(ctx, r.day.id, client.ReplayOptions{From: &from})
	return err
}

// Close ends the replay.
func (r *Reader) Close() {
	if r.replay != nil {
		r.replay.Close()
		r.replay = nil
	}
}

// Comparison is how a message of the input stands to the stored one of its number.
type Comparison int

// The comparisons.
const (
	Same    Comparison = iota
	Differs            // another message has that number
	Purged             // that number is gone, and a later one is there
	Absent             // no message from that number on is there
)

// Check goes through an input and the stored messages side by side. A nil Check has skipped nothing.
type Check struct {
	stored *Reader
	next   client.Sequence
	ahead  *client.Message // read, and not yet compared

	skipped, matched uint64
}

// NewCheck begins with the message that has the number first. Close it after use.
func NewCheck(stored *Reader, first client.Sequence) *Check {
	return &Check{stored: stored, next: first}
}

// peek returns the first stored message from the next number on, or nil.
func (c *Check) peek(ctx context.Context) (*client.Message, error) {
	for c.ahead == nil || c.ahead.Sequence < c.next {
		message, err := c.stored.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		c.ahead = &message
	}
	return c.ahead, nil
}

// Compare takes the input's next message.
func (c *Check) Compare(ctx context.Context, data []byte) (Comparison, error) {
	stored, err := c.peek(ctx)
	number := c.next
	c.next++
	switch {
	case stored == nil:
		return Absent, err
	case stored.Sequence > number:
		return Purged, nil
	case !bytes.Equal(stored.Data, data):
		return Differs, nil
	}
	return Same, nil
}

// More reports whether messages are stored beyond those that were compared.
func (c *Check) More(ctx context.Context) (bool, error) {
	stored, err := c.peek(ctx)
	return stored != nil, err
}

// Skip is Compare for a message whose number is known to be used. It fails if another was stored there.
func (c *Check) Skip(ctx context.Context, data []byte) error {
	comparison, err := c.Compare(ctx, data)
	if comparison == Differs {
		return fault.New(fault.Conflict, "producer %q has stored a different message under number %d, at position %d; "+
			"send the same input again, or new input under the producer's next numbers",
			c.stored.producer, c.next-1, c.ahead.Position).At(c.ahead.Position)
	}
	c.skipped++
	if comparison == Same {
		c.matched++
	}
	return err
}

// Conclusive fails if messages were skipped and all of their stored twins are purged, so that nothing
// shows the input to be the same one.
func (c *Check) Conclusive() error {
	if c == nil || c.skipped == 0 || c.matched > 0 {
		return nil
	}
	return fault.New(fault.Purged,
		"producer %q has used the numbers below %d, but those messages are purged and cannot be compared with "+
			"the input; "+
			"if it is the same, leave them out and send the rest as new input", c.stored.producer, c.next)
}

// Close ends the reading.
func (c *Check) Close() {
	if c != nil {
		c.stored.Close()
	}
}
