// Package bench measures a cluster through the public client, at its default settings. Each
// measurement has a recording of its own, which it removes however it ends.
package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/throwaway"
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

func withRecording[Result any](ctx context.Context, c *client.Client, o Options, measure func(client.RecordingID) (Result, error)) (result Result, err error) {
	channel := fmt.Sprintf("bench-%016x", rand.Uint64())
	recording, err := c.Start(ctx, channel, 1, client.StartOptions{SyncLevel: o.Sync, Exclusive: true})
	if err == nil {
		result, err = measure(recording.ID)
	} else if !errors.Is(err, client.ErrOutcomeUnknown) {
		return result, err
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx) // what became of the messages in flight does not matter
	}
	if left := throwaway.Remove(context.WithoutCancel(ctx), c, channel); left != nil {
		// Only the text of err is kept, so that an interrupt cannot hide this.
		left = fmt.Errorf("the recording of channel %s may be left over, so stop and purge it: %w", channel, left)
		if err != nil {
			left = fmt.Errorf("%s; %w", err.Error(), left)
		}
		return result, left
	}
	return result, err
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
