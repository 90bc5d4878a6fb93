package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// SegmentSize is that of every recording, and the least there is.
const SegmentSize = 64 << 10

// lane is one channel and the clients that use it.
type Lane struct {
	*Journal
	Channel string
	Level   client.SyncLevel
	// Gap is the longest that a producer rests between two bursts of messages.
	Gap time.Duration
	// Calls ends only with the round, so that a call under way can finish after the healing.
	Calls context.Context
	// Local has the limits on what stays on the members.
	Local client.Retention

	current    atomic.Uint64 // see Recording
	chain      atomic.Uint64 // of that one
	newestSent time.Duration // of the acknowledged messages; guarded by the journal's lock
}

// Open enters the lane in the history, and starts its first recording.
func (l *Lane) Open(c *client.Client) error {
	l.With(func(h *check.History) { h.Levels[l.Channel] = int(l.Level) })
	return l.Change(c, check.Start, 0, 0)
}

// AllTookSince returns nil once each lane has had a message acknowledged that was sent after a time.
func AllTookSince(lanes []*Lane, sent time.Duration) error {
	for _, l := range lanes {
		if !l.tookSince(sent) {
			return fmt.Errorf("%s has taken no message since %v", l.Channel, sent)
		}
	}
	return nil
}

func (l *Lane) tookSince(sent time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.newestSent > sent
}

func (l *Lane) noteSend(send check.Send) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.history.Sends = append(l.history.Sends, send)
	if send.Outcome == check.OK {
		l.newestSent = max(l.newestSent, send.Call)
	}
}

// Recording is the one that was last seen active.
func (l *Lane) Recording() client.RecordingID { return client.RecordingID(l.current.Load()) }

// Pause waits for up to most, and reports whether to go on.
func Pause(ctx context.Context, random *rand.Rand, most time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(random.Int64N(int64(most)))):
	}
	return ctx.Err() == nil
}

// Produce publishes through one publisher after another. Two that share a name fence each other.
func (l *Lane) Produce(ctx context.Context, random *rand.Rand, c *client.Client, name string) {
	for Pause(ctx, random, 200*time.Millisecond) {
		left := 50 + random.IntN(600)
		err := l.Publish(c, name, func() bool {
			left--
			return left > 0 && (random.IntN(3) > 0 || Pause(ctx, random, l.Gap))
		})
		if errors.Is(err, client.ErrFenced) {
			Pause(ctx, random, 4*time.Second)
		}
	}
}

// Publish sends messages through a new publisher while more allows it, and awaits every outcome.
func (l *Lane) Publish(c *client.Client, name string, more func() bool) error {
	return l.publish(c, name, more, func(error) {})
}

// publish also tells settled each message's outcome, in order.
func (l *Lane) publish(c *client.Client, name string, more func() bool, settled func(error)) error {
	id, call := l.Recording(), l.Now()
	publisher, err := c.Publisher(l.Calls, id, client.PublisherOptions{Name: name})
	if name != "" {
		l.note(check.Operation{Verb: check.Claim, Recording: check.Recording(id)}, call, err)
	}
	if err != nil {
		return err
	}
	type flight struct {
		send    check.Send
		receipt client.Receipt
	}
	flights := make(chan flight, 256)
	var waiting sync.WaitGroup
	waiting.Go(func() {
		for f := range flights {
			position, err := f.receipt.Wait(l.Calls)
			f.send.Return, f.send.Position = l.Now(), check.Position(position)
			f.send.Outcome, f.send.Error = outcomeOf(err)
			l.noteSend(f.send)
			settled(err)
		}
	})
	send := check.Send{Recording: check.Recording(id), Name: name, Sequence: uint64(publisher.Next())}
	send.Publisher = int(l.publishers.Add(1))
	for err == nil && more() {
		var receipt client.Receipt
		send.Call = l.Now()
		receipt, err = publisher.PublishAsync(l.Calls, payload(send.Message))
		if err == nil {
			flights <- flight{send, receipt}
		}
		send.Number++
		send.Sequence++
	}
	close(flights)
	waiting.Wait()
	return errors.Join(err, publisher.Close(l.Calls))
}

// Replay reads the current recording again and again, half of the time with the days before and after it.
func (l *Lane) Replay(ctx context.Context, random *rand.Rand, c *client.Client, follow bool) {
	rest := 3 * time.Second
	if follow {
		rest = 500 * time.Millisecond
	}
	for Pause(ctx, random, rest) {
		l.Read(c, l.Recording(), client.ReplayOptions{Follow: follow, AllDays: random.IntN(2) == 0})
	}
}

// Read replays to the end.
func (l *Lane) Read(c *client.Client, id client.RecordingID, options client.ReplayOptions) {
	_ = l.read(c, id, options, "", func() {}) // the history has the outcome
}

// read also calls arrived for each message. Only the final reads name the copy that they are of.
func (l *Lane) read(
	c *client.Client, id client.RecordingID, options client.ReplayOptions, copyOf string, arrived func(),
) error {
	read := check.Read{Recording: check.Recording(id), AllDays: options.AllDays, Member: copyOf, Final: copyOf != ""}
	call := l.Now()
	reader, err := c.Replay(l.Calls, id, options)
	if err == nil {
		defer reader.Close()
		read.From = check.Position(reader.Cursor().Position)
		for message, failure := range reader.Messages(l.Calls) {
			err = failure
			if err == nil {
				read.Seen = append(read.Seen, l.seen(message))
				arrived()
			}
		}
		read.FromStandby = reader.FromStandby()
	}
	l.noteRead(read, call, err)
	return err
}

func (l *Lane) noteRead(read check.Read, call time.Duration, err error) {
	read.Interval = l.Since(call)
	read.Outcome, read.Error = outcomeOf(err)
	l.With(func(h *check.History) { h.Reads = append(h.Reads, read) })
}
