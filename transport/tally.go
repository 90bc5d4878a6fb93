package transport

import (
	"slices"
	"time"
)

const tallyMemory = 16

// Tally counts mishaps, and remembers when the last sixteen were. It is a plain value.
type Tally struct {
	Total  uint64
	latest [tallyMemory]time.Time
}

// Add counts one that happens now.
func (t *Tally) Add() {
	t.latest[t.Total%tallyMemory] = time.Now()
	t.Total++
}

// Since returns how many of the last sixteen came after a moment.
func (t Tally) Since(moment time.Time) int {
	earlier := func(at time.Time) bool { return !at.After(moment) }
	return len(slices.DeleteFunc(t.latest[:], earlier))
}
