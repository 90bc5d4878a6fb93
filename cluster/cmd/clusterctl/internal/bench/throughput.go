package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// Throughput counts committed messages, and their payload in units of 10^6 bytes.
type Throughput struct {
	Run
	MBPerSecond float64 `json:"mb_per_s"`
}

func (o Options) throughput(messages int64, took time.Duration) Throughput {
	run := o.ran(messages, took)
	return Throughput{run, run.PerSecond * float64(o.Size) / 1e6}
}

// Record times one producer from its first message to its last acknowledgement.
func Record(ctx context.Context, c *client.Client, o Options) (Throughput, error) {
	return withRecording(ctx, c, o, func(id client.RecordingID) (Throughput, error) { return fill(ctx, c, id, o) })
}

func fill(ctx context.Context, c *client.Client, id client.RecordingID, o Options) (Throughput, error) {
	var acknowledged atomic.Int64
	publisher, err := c.Publisher(ctx, id, client.PublisherOptions{
		OnAck: func(_ client.Position, count int) { acknowledged.Add(int64(count)) },
	})
	if err != nil {
		return Throughput{}, err
	}
	var timeUp atomic.Bool
	if o.Duration > 0 {
		defer time.AfterFunc(o.Duration, func() { timeUp.Store(true) }).Stop()
	}
	messages := newPayloads(o.Size)
	total := max(1, o.Bytes/int64(o.Size))
	began := time.Now()
	defer o.show("recording", func() float64 {
		return max(float64(acknowledged.Load())/float64(total), o.timeUsed(began))
	})()
	for n := int64(0); n < total && err == nil && !timeUp.Load(); n++ {
		_, err = publisher.PublishAsync(ctx, messages.number(n))
	}
	err = cmp.Or(err, publisher.Flush(ctx))
	took := time.Since(began)
	err = cmp.Or(err, publisher.Close(ctx))
	return o.throughput(acknowledged.Load(), took), err
}

// Replay records, and then times one reader that compares every message with what was sent.
func Replay(ctx context.Context, c *client.Client, o Options) (Throughput, error) {
	return withRecording(ctx, c, o, func(id client.RecordingID) (Throughput, error) {
		recorded, err := fill(ctx, c, id, o)
		if err != nil {
			return Throughput{}, err
		}
		var reached atomic.Int64
		defer o.show("replaying", func() float64 {
			return float64(reached.Load()) / float64(max(recorded.Messages, 1))
		})()
		began := time.Now()
		read, err := check(ctx, c, id, newPayloads(o.Size), &reached)
		if err == nil && read != recorded.Messages {
			err = fmt.Errorf("the replay gave %d messages, but %d were acknowledged", read, recorded.Messages)
		}
		return o.throughput(read, time.Since(began)), err
	})
}

func check(
	ctx context.Context, c *client.Client, id client.RecordingID, sent payloads, reached *atomic.Int64,
) (read int64, err error) {
	reader, err := c.Replay(ctx, id, client.ReplayOptions{})
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	for ; ; read++ {
		message, err := reader.Next(ctx)
		switch {
		case err == nil && bytes.Equal(message.Data, sent.number(read)):
			// Doing this for every message would slow the replay that is being measured.
			if !reader.Buffered() {
				reached.Store(read)
			}
		case err == nil:
			return read, fmt.Errorf("the message replayed at position %d is not the one that was sent",
				message.Position)
		case errors.Is(err, io.EOF):
			return read, nil
		default:
			return read, err
		}
	}
}
