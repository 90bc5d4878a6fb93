// Package bench measures a cluster through the public client, at its default settings. Each
// measurement has a recording of its own, which it removes however it ends.
package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/throwaway"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// Options describes a load.
type Options struct {
	// Size is that of each message, at least 1.
	Size int
	Sync client.SyncLevel
	// Bytes is how much payload Record and Replay record.
	Bytes int64
	// Duration is how long to send at most. For Record and Replay, zero is no limit.
	Duration time.Duration
	// Rate is Latency's messages a second. Zero keeps one in flight.
	Rate int
	// Progress begins a stage. It must be set.
	Progress func(stage string, total int64) (advance func(done int64), finish func())
}

// show reports the part of a stage that is done, from 0 to 1, until finish is called. It asks from a
// goroutine of its own, so that the measurement never waits for a terminal.
func (o Options) show(stage string, done func() float64) (finish func()) {
	const steps = 100
	advance, erase := o.Progress(stage, steps)
	ctx, cancel := context.WithCancel(context.Background())
	var asking sync.WaitGroup
	asking.Go(func() {
		defer erase()
		for wait.Sleep(ctx, 200*time.Millisecond) {
			advance(int64(steps * min(done(), 1)))
		}
	})
	return func() {
		cancel()
		asking.Wait()
	}
}

// timeUsed is the part of Duration that has passed.
func (o Options) timeUsed(began time.Time) float64 {
	if o.Duration == 0 {
		return 0
	}
	return float64(time.Since(began)) / float64(o.Duration)
}

// Run is what every result says of its run.
type Run struct {
	Size      int              `json:"size"`
	SyncLevel client.SyncLevel `json:"sync_level"`
	Messages  int64            `json:"messages"`
	Seconds   float64          `json:"seconds"`
	PerSecond float64          `json:"msgs_per_s"`
}

func (o Options) ran(messages int64, took time.Duration) Run {
	return Run{o.Size, o.Sync, messages, took.Seconds(), float64(messages) / took.Seconds()}
}

func withRecording[Result any](
	ctx context.Context, c *client.Client, o Options, measure func(client.RecordingID) (Result, error),
) (result Result, err error) {
	channel := throwaway.Channel("bench")
	recording, err := c.Start(ctx, channel, 1, client.StartOptions{SyncLevel: o.Sync, Exclusive: true})
	if err == nil {
		result, err = measure(recording.ID)
	} else if !errors.Is(err, client.ErrOutcomeUnknown) {
		return result, err
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx) // what became of the messages in flight does not matter
	}
	return result, throwaway.Remove(ctx, c, channel, err)
}

// payloads makes messages that differ from each other, and can be made again to check a replay.
type payloads struct {
	buffer []byte
	size   int
}

func newPayloads(size int) payloads {
	buffer := make([]byte, max(size, 8))
	_, _ = rand.NewChaCha8([32]byte{}).Read(buffer) // it never fails
	return payloads{buffer, size}
}

// number returns message n, which lasts until the next call.
func (p payloads) number(n int64) []byte {
	binary.LittleEndian.PutUint64(p.buffer, uint64(n))
	return p.buffer[:p.size]
}
