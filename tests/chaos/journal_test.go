//go:build linux

package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// journal collects a round's history from all goroutines.
type journal struct {
	began time.Time
	// accepting is when a loss was last accepted.
	accepting check.Interval

	// firstLie is when a disk first dropped syncs, or 0.
	firstLie atomic.Int64

	mu      sync.Mutex
	history check.History
}

func (j *journal) now() time.Duration { return time.Since(j.began) }

func (j *journal) since(call time.Duration) check.Interval {
	return check.Interval{Call: call, Return: j.now()}
}

// keepHistory stops the operators from deleting anything more, since a loss is noted on its recording.
func (j *journal) keepHistory() { j.firstLie.CompareAndSwap(0, int64(j.now())) }

func (j *journal) with(use func(*check.History)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	use(&j.history)
}

func outcomeOf(err error) (outcome check.Outcome, text string) {
	refusal, refused := errors.AsType[*client.Error](err)
	switch {
	case err == nil:
		return check.OK, ""
	case errors.Is(err, client.ErrOutcomeUnknown):
		return check.Unknown, err.Error()
	case refused:
		return check.Outcome(refusal.Code), err.Error()
	case errors.Is(err, context.Canceled):
		return check.Abandoned, err.Error()
	}
	return "untyped", err.Error()
}

// payload follows from the message's identity alone, so a reader can check every byte.
func payload(m check.Message) []byte {
	head := fmt.Appendf(nil, "%d %d ", m.Publisher, m.Number)
	sum := crc32.ChecksumIEEE(head)
	size := int(sum % 1200)
	if sum%499 == 0 {
		size = segmentSize + 1
	}
	return append(head, bytes.Repeat(fmt.Appendf(nil, "%08x", sum), size/8+1)...)
}

func (j *journal) seen(m client.Message) check.Seen {
	seen := check.Seen{Position: check.Position(m.Position), Sequence: uint64(m.Sequence), Stamp: m.Time.UnixNano(), At: j.now()}
	_, err := fmt.Fscan(bytes.NewReader(m.Data), &seen.Publisher, &seen.Number)
	seen.Garbled = err != nil || !bytes.Equal(m.Data, payload(seen.Message))
	return seen
}
