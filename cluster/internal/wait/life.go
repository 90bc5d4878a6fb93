package wait

import (
	"context"
	"sync"
	"sync/atomic"
)

// Life is one run of a member: a context that ends when the member is to stop at once, and the
// goroutines that must have returned before its files are closed.
type Life struct {
	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
}

// NewLife returns a life that has the values of parent, and ends only through End.
func NewLife(parent context.Context) *Life {
	l := &Life{}
	l.ctx, l.end = context.WithCancelCause(context.WithoutCancel(parent))
	return l
}

// Context ends with the life. Its cause says why.
func (l *Life) Context() context.Context { return l.ctx }

// End stops the member at once. Only the first cause counts.
func (l *Life) End(cause error) { l.end(cause) }

// Ended reports whether End has been called.
func (l *Life) Ended() bool { return l.ctx.Err() != nil }

// Go runs work, which must return soon after the life ends, on a goroutine of its own.
func (l *Life) Go(work func()) { l.workers.Go(work) }

// GoOnce is Go, unless earlier work that was started with the same flag is still running.
func (l *Life) GoOnce(running *atomic.Bool, work func()) {
	if running.CompareAndSwap(false, true) {
		l.Go(func() {
			defer running.Store(false)
			work()
		})
	}
}

// Wait returns once all that Go started has returned.
func (l *Life) Wait() { l.workers.Wait() }
