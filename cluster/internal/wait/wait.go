// Package wait has the ways in which a member's goroutines wait for each other.
package wait

import (
	"context"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/grid"
)

// Broadcast wakes everyone who is waiting for a change. The zero value is ready to use.
type Broadcast struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next is closed at the next Notify. Fetch it before looking at the state that it guards.
func (b *Broadcast) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Notify costs next to nothing when nobody waits.
func (b *Broadcast) Notify() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// Await returns once done reports true, asking again after each Notify.
func (b *Broadcast) Await(ctx context.Context, done func() bool) error {
	for !done() {
		next := b.Next()
		if done() {
			break
		}
		select {
		case <-next:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Bell tells one goroutine that there is work. Rings that it has not heard yet merge into one.
type Bell chan struct{}

// NewBell returns a silent bell.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Wait returns at the next ring, or after limit if that is not zero. It reports whether ctx goes on.
func (b Bell) Wait(ctx context.Context, limit time.Duration) bool {
	var timeout <-chan time.Time
	if limit > 0 {
		timeout = time.After(limit)
	}
	select {
	case <-b:
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep waits for a time and reports whether ctx goes on.
func Sleep(ctx context.Context, d time.Duration) bool { return Bell(nil).Wait(ctx, max(d, 1)) }

// Tick is Sleep for work that goes on while the member is idle. It waits for the period's next turn on the grid.
func Tick(ctx context.Context, period time.Duration) bool { return Sleep(ctx, grid.Until(period)) }
