package client

import (
	"cmp"
	"context"
	"time"
)

// headStart is how long a try may go unanswered before the next begins beside it.
const headStart = 250 * time.Millisecond

// race is a list of ways to get one answer, best first. Nothing must come of making several at once. So
// a way that hangs costs a moment, and one that is merely slow is never cut off.
type race[T any] struct {
	tries int
	try   func(ctx context.Context, number int) (T, error)
	// headStart, if set, is used in place of the usual one.
	headStart time.Duration
	// decisive, if set, picks the failures that end the race.
	decisive func(number int, err error) bool
	// discard, if set, releases an answer that came second.
	discard func(T)
}

// finish is how one try ended.
type finish[T any] struct {
	number int
	answer T
	err    error
}

// run returns the first success, or a decisive failure. Otherwise it returns the failure that says most:
// the latest refusal by a member, or else the first. There must be at least one try.
func (r race[T]) run(ctx context.Context) finish[T] {
	ctx, cancel := context.WithCancel(ctx)
	finishes := make(chan finish[T])
	started, running := 0, 0
	defer func() {
		cancel()
		for ; running > 0; running-- {
			if late := <-finishes; late.err == nil && r.discard != nil {
				r.discard(late.answer)
			}
		}
	}()

	var telling finish[T]
	for {
		var overdue <-chan time.Time
		if started == 0 || started < r.tries && ctx.Err() == nil {
			go func(number int) {
				answer, err := r.try(ctx, number)
				finishes <- finish[T]{number, answer, err}
			}(started)
			started++
			running++
			overdue = time.After(cmp.Or(r.headStart, headStart))
		}
		if running == 0 {
			return telling
		}
		select {
		case <-overdue:
		case f := <-finishes:
			running--
			if f.err == nil || r.decisive != nil && r.decisive(f.number, f.err) {
				return f
			}
			if telling.err == nil || isRefusal(f.err) {
				telling = f
			}
		}
	}
}
