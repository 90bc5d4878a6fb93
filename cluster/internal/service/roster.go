package service

import (
	"maps"
	"slices"
	"sync"
)

// roster is the things of one kind that are running on this member. The zero value is empty.
type roster[T any] struct {
	mu      sync.Mutex // guards the other fields
	last    uint64
	entries map[uint64]T
}

// enter adds what build makes of a fresh number, until leave is called. build runs under the lock.
func (r *roster[T]) enter(build func(number uint64) T) (leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entries == nil {
		r.entries = map[uint64]T{}
	}
	r.last++
	number := r.last
	r.entries[number] = build(number)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.entries, number)
	}
}

func (r *roster[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.entries))
}
