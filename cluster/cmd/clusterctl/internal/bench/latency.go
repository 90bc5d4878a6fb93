package bench

import (
	"cmp"
	"context"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// Latencies are times from publish to acknowledgement, in microseconds.
type Latencies struct {
	Run
	// Rate is the one that was asked for, or zero for one message in flight.
	Rate int     `json:"rate"`
	P50  float64 `json:"p50_us"`
	P99  float64 `json:"p99_us"`
	P999 float64 `json:"p999_us"`
	Max  float64 `json:"max_us"`
}

const longestLatency = time.Hour

type histogram struct{ *hdrhistogram.Histogram }

func (h histogram) since(t time.Time) {
	_ = h.RecordValue(int64(min(max(time.Since(t), 0), longestLatency))) // it is in range
}

func (h histogram) micros(percentile float64) float64 {
	return float64(h.ValueAtQuantile(percentile)) / 1e3
}

// Latency sends for the options' duration. At a rate, each message is timed from when it was due,
// so a stall counts against all the messages that it held up.
func Latency(ctx context.Context, c *client.Client, o Options) (Latencies, error) {
	return withRecording(ctx, c, o, func(id client.RecordingID) (Latencies, error) {
		h := histogram{hdrhistogram.New(1, int64(longestLatency), 3)}
		send := closedLoop
		if o.Rate > 0 {
			send = openLoop
		}
		began := time.Now()
		defer o.show("measuring", func() float64 { return o.timeUsed(began) })()
		took, err := send(ctx, c, id, o, h)
		return Latencies{
			o.ran(h.TotalCount(), took), o.Rate, h.micros(50), h.micros(99), h.micros(99.9), h.micros(100),
		}, err
	})
}

func closedLoop(
	ctx context.Context, c *client.Client, id client.RecordingID, o Options, h histogram,
) (time.Duration, error) {
	publisher, err := c.Publisher(ctx, id, client.PublisherOptions{})
	if err != nil {
		return 0, err
	}
	messages, began := newPayloads(o.Size), time.Now()
	for n, sent := int64(0), began; err == nil && sent.Sub(began) < o.Duration; n, sent = n+1, time.Now() {
		_, err = publisher.Publish(ctx, messages.number(n))
		h.since(sent)
	}
	return time.Since(began), cmp.Or(err, publisher.Close(ctx))
}

func openLoop(
	ctx context.Context, c *client.Client, id client.RecordingID, o Options, h histogram,
) (time.Duration, error) {
	var began time.Time
	due := func(n int64) time.Time {
		return began.Add(time.Duration(float64(n) / float64(o.Rate) * float64(time.Second)))
	}
	publisher, err := c.Publisher(ctx, id, client.PublisherOptions{OnAck: func(_ client.Position, count int) {
		for range count {
			h.since(due(h.TotalCount()))
		}
	}})
	if err != nil {
		return 0, err
	}
	messages := newPayloads(o.Size)
	began = time.Now()
	end := began.Add(o.Duration)
	for n := int64(0); err == nil; n++ {
		inTime := due(n).Before(end) && time.Now().Before(end)
		if n > 0 && !inTime {
			break
		}
		sleepUntil(ctx, due(n))
		_, err = publisher.PublishAsync(ctx, messages.number(n))
	}
	err = cmp.Or(err, publisher.Close(ctx))
	return max(o.Duration, time.Since(began)), err
}

// sleepUntil asks the kernel directly. An idle Go process rounds its own timers up to a
// millisecond, which would be most of the latency measured.
func sleepUntil(ctx context.Context, t time.Time) {
	const lookUpEvery = 50 * time.Millisecond
	for left := time.Until(t); left > 0 && ctx.Err() == nil; left = time.Until(t) {
		timeout := unix.NsecToTimeval(int64(min(left, lookUpEvery)))
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // if it is interrupted, the loop goes round
	}
}
