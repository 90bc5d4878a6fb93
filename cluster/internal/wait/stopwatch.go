package wait

import (
	"sync/atomic"
	"time"
)

// Stopwatch times an operation that may hang, for a watcher that must not hang with it. It takes no
// lock. The zero value is stopped.
type Stopwatch struct {
	began atomic.Int64 // since processStart; 0 while stopped
}

// processStart lets a moment of the monotonic clock be kept in an integer.
var processStart = time.Now()

// Start begins timing afresh.
func (w *Stopwatch) Start() {
	began := int64(time.Since(processStart))
	w.began.Store(began | 1) // never 0
}

// Stop ends the timing.
func (w *Stopwatch) Stop() { w.began.Store(0) }

// Elapsed is the time since Start, or 0 if the stopwatch is stopped.
func (w *Stopwatch) Elapsed() time.Duration {
	began := w.began.Load()
	if began == 0 {
		return 0
	}
	return time.Since(processStart) - time.Duration(began)
}
