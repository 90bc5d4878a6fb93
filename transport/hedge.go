package transport

import (
	"sync"
	"sync/atomic"
	"time"
)

// Hedge tries something again while earlier tries are still under way. TCP takes 200 ms to make up for
// a lost packet, and a second for one that opens a connection; another connection need not wait for that.
type Hedge[T any] struct {
	// Pauses has the wait before each try after the first.
	Pauses []time.Duration
	// Try is called concurrently, with the numbers from 0.
	Try func(number int) (T, error)
	// Spare, if set, gets the results that come after the first.
	Spare func(T)
	// Go starts a goroutine.
	Go func(func())
}

// Run returns the first result. After a failure it begins no more tries, and it fails, with the error of
// the earliest try, once all have. It does not wait for the tries that a result has overtaken.
func (h Hedge[T]) Run() (T, error) {
	type outcome struct {
		number int
		result T
		err    error
	}
	outcomes := make(chan outcome, len(h.Pauses)+1)
	var won atomic.Bool
	try := func(number int) {
		result, err := h.Try(number)
		if err != nil || won.CompareAndSwap(false, true) {
			outcomes <- outcome{number, result, err}
		} else if h.Spare != nil {
			h.Spare(result)
		}
	}

	var first outcome
	begun, failed := 0, 0
	for {
		var due <-chan time.Time
		if failed == 0 {
			number := begun
			begun++
			h.Go(func() { try(number) })
			if number < len(h.Pauses) {
				due = time.After(h.Pauses[number])
			}
		}
		select {
		case <-due:
		case ended := <-outcomes:
			if ended.err == nil {
				return ended.result, nil
			}
			if ended.number == 0 {
				first = ended
			}
			failed++
			if failed == begun {
				return first.result, first.err
			}
		}
	}
}

// RoundTrip estimates how long an answer takes when nothing holds it up. It falls at once and rises
// slowly, so that a lost packet or a slow answer hardly counts. The zero value is ready to use.
type RoundTrip struct {
	mu    sync.Mutex
	usual time.Duration
}

// Note takes the time that one answer took.
func (r *RoundTrip) Note(took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.usual = min(took, r.usual+r.usual/4+10*time.Millisecond)
}

// Usual returns the estimate.
func (r *RoundTrip) Usual() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.usual
}
