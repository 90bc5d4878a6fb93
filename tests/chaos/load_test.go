//go:build linux

package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

const segmentSize = 64 << 10

// lane is one channel and the clients that use it.
type lane struct {
	*journal
	channel string
	level   client.SyncLevel
	// calls ends only with the round, so that a call under way can finish after the healing.
	calls context.Context
	// current is the recording that was last seen active.
	current    atomic.Uint64
	publishers *atomic.Int64
}

func (l *lane) recording() client.RecordingID { return client.RecordingID(l.current.Load()) }

// pause waits for up to most, and reports whether to go on.
func pause(ctx context.Context, random *rand.Rand, most time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(random.Int64N(int64(most)))):
	}
	return ctx.Err() == nil
}

// produce publishes through one publisher after another. Two that share a name fence each other.
func (l *lane) produce(ctx context.Context, random *rand.Rand, c *client.Client, name string) {
	for pause(ctx, random, 200*time.Millisecond) {
		left := 50 + random.IntN(600)
		err := l.publish(c, name, func() bool {
			left--
			return left > 0 && (random.IntN(3) > 0 || pause(ctx, random, 80*time.Millisecond))
		})
		if errors.Is(err, client.ErrFenced) {
			pause(ctx, random, 4*time.Second)
		}
	}
}

// publish sends messages through a new publisher while more allows it, and awaits every outcome.
func (l *lane) publish(c *client.Client, name string, more func() bool) error {
	id, call := l.recording(), l.now()
	publisher, err := c.Publisher(l.calls, id, client.PublisherOptions{Name: name})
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
			position, err := f.receipt.Wait(l.calls)
			f.send.Return, f.send.Position = l.now(), check.Position(position)
			f.send.Outcome, f.send.Error = outcomeOf(err)
			l.with(func(h *check.History) { h.Sends = append(h.Sends, f.send) })
		}
	})
	send := check.Send{Recording: check.Recording(id), Name: name, Sequence: uint64(publisher.Next())}
	for send.Publisher = int(l.publishers.Add(1)); err == nil && more(); send.Number, send.Sequence = send.Number+1, send.Sequence+1 {
		var receipt client.Receipt
		send.Call = l.now()
		if receipt, err = publisher.PublishAsync(l.calls, payload(send.Message)); err == nil {
			flights <- flight{send, receipt}
		}
	}
	close(flights)
	waiting.Wait()
	return errors.Join(err, publisher.Close(l.calls))
}

// consume reads the current recording again and again.
func (l *lane) consume(ctx context.Context, random *rand.Rand, c *client.Client, follow bool) {
	rest := 3 * time.Second
	if follow {
		rest = 500 * time.Millisecond
	}
	for pause(ctx, random, rest) {
		l.read(c, l.recording(), client.ReplayOptions{Follow: follow})
	}
}

// read replays to the end. Only the final reads name a member.
func (l *lane) read(c *client.Client, id client.RecordingID, options client.ReplayOptions) {
	read, call := check.Read{Recording: check.Recording(id), Member: options.Member, Final: options.Member != ""}, l.now()
	reader, err := c.Replay(l.calls, id, options)
	if err == nil {
		defer reader.Close()
		read.From = check.Position(reader.Cursor().Position)
		for message, failure := range reader.Messages(l.calls) {
			if err = failure; err == nil {
				read.Seen = append(read.Seen, l.seen(message))
			}
		}
	}
	read.Interval = l.since(call)
	read.Outcome, read.Error = outcomeOf(err)
	l.with(func(h *check.History) { h.Reads = append(h.Reads, read) })
}
