package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"sync"
)

const (
	// Go lets a heap double between collections. That suits a small one, and the buffers of a burst of producers.
	// But the catalog is large and stays. For what stays, the garbage may reach ampleGarbage, or leastGCPercent of
	// it if that is more.
	ampleGarbage   = 16 << 20
	leastGCPercent = 40
	usualGCPercent = 100
)

// liveHeaps is what the last few collections found live, oldest first. The least of them is what stays.
type liveHeaps [8]uint64

// collector is how the collector was last tuned.
type collector struct {
	percent int
	live    liveHeaps
}

// tuneCollector keeps the collector's percentage in step with the heap for the rest of the process's life, unless
// the operator has set one.
var tuneCollector = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		retuneCollector(collector{percent: usualGCPercent})
	}
})

// retuneCollector runs again after each collection, so it costs an idle member no timer.
func retuneCollector(c collector) {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	live := sample[0].Value.Uint64()
	c.live = liveHeaps(append(c.live[1:], live))
	if wanted := gcPercentFor(live, slices.Min(c.live[:])); wanted != c.percent { // setting it stops the world
		debug.SetGCPercent(wanted)
		c.percent = wanted
	}
	runtime.AddCleanup(new(*byte), retuneCollector, c)
}

// gcPercentFor takes the live bytes, and how many of them stay.
func gcPercentFor(live, staying uint64) int {
	if staying <= ampleGarbage {
		return usualGCPercent
	}
	garbage := live - staying + max(ampleGarbage, staying*leastGCPercent/usualGCPercent)
	return max(int(usualGCPercent*garbage/live), leastGCPercent)
}
