package client

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/transport"
)

// stallLimit is a timeout that does not run out while an answer is arriving.
type stallLimit struct {
	deadline time.Time
	timer    *time.Timer
	cancel   context.CancelCauseFunc
}

func withStallLimit(ctx context.Context, timeout time.Duration) (context.Context, stallLimit) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(timeout, func() { cancel(context.DeadlineExceeded) })
	ctx = transport.OnAnswer(ctx, func() { timer.Reset(timeout) })
	return ctx, stallLimit{deadline: time.Now().Add(timeout), timer: timer, cancel: cancel}
}

// restore takes back the time that an answer has gained, once it has broken off. Otherwise a link that cuts
// every answer short would be tried for ever.
func (l stallLimit) restore() { l.timer.Reset(time.Until(l.deadline)) }

func (l stallLimit) release() {
	l.timer.Stop()
	l.cancel(nil)
}
