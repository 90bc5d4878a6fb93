package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

const (
	// Go lets a heap double between collections. That suits a small one, but most of a large one is the catalog,
	// which stays. So the garbage may reach ampleGarbage, or leastGCPercent of what is live if that is more.
	ampleGarbage   = 16 << 20
	leastGCPercent = 40
	usualGCPercent = 100
)

// tuneCollector keeps the collector's percentage in step with the heap for the rest of the process's life, unless
// the operator has set one.
var tuneCollector = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		retuneCollector(usualGCPercent)
	}
})

// retuneCollector runs again after each collection, so it costs an idle member no timer.
func retuneCollector(percent int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	wanted := gcPercentFor(live[0].Value.Uint64())
	if wanted != percent { // setting it stops the world
		debug.SetGCPercent(wanted)
	}
	runtime.AddCleanup(new(*byte), retuneCollector, wanted)
}

func gcPercentFor(liveBytes uint64) int {
	if liveBytes <= ampleGarbage {
		return usualGCPercent
	}
	return max(int(usualGCPercent*ampleGarbage/liveBytes), leastGCPercent)
}
