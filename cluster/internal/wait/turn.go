package wait

import (
	"context"
	"sync"
)

// Turn lets one goroutine at a time do something that waits on the network. Unlike a lock, it can be
// waited for under a context. The zero value is free.
type Turn struct {
	once  sync.Once
	taken chan struct{}
}

func (t *Turn) slot() chan struct{} {
	t.once.Do(func() { t.taken = make(chan struct{}, 1) })
	return t.taken
}

// Take waits for the turn, and reports whether it came before ctx ended. If so, the caller must Release it.
func (t *Turn) Take(ctx context.Context) bool {
	select {
	case t.slot() <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// TryTake is Take without the waiting.
func (t *Turn) TryTake() bool {
	select {
	case t.slot() <- struct{}{}:
		return true
	default:
		return false
	}
}

// Release gives the turn to the next in line.
func (t *Turn) Release() { <-t.slot() }
