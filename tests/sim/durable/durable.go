// Package durable stands in for package sync in the simulation's build of the product.
//
// Under testing/synctest, time stands still while a goroutine waits for a sync.Mutex. Members hold
// locks over calls to the disk, so a disk that took time would stop the clock for good. The locks here
// wait on a sync.Cond instead, which synctest counts as "durably blocked", and so time goes on.
package durable

import (
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// These are as in package sync.
type (
	Cond      = sync.Cond
	Locker    = sync.Locker
	Map       = sync.Map
	Pool      = sync.Pool
	WaitGroup = sync.WaitGroup
)

// NewCond is sync.NewCond.
func NewCond(l Locker) *Cond { return sync.NewCond(l) }

// Mutex is like sync.Mutex.
type Mutex = RWMutex

// RWMutex is like sync.RWMutex. A writer that waits keeps new readers out.
type RWMutex struct {
	mu               sync.Mutex
	freed            sync.Cond
	written          bool
	readers, writers int // those that hold it, and those that hold it or wait for it
}

// Lock takes the lock for writing.
func (m *RWMutex) Lock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.writers++
	for m.written || m.readers > 0 {
		m.wait()
	}
	m.written = true
}

// TryLock is Lock if that need not wait.
func (m *RWMutex) TryLock() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.writers > 0 || m.readers > 0 {
		return false
	}
	m.writers++
	m.written = true
	return true
}

// Unlock undoes Lock.
func (m *RWMutex) Unlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.written {
		panic("unlock of an unlocked mutex")
	}
	m.writers--
	m.written = false
	m.freed.Broadcast()
}

// RLock takes the lock for reading.
func (m *RWMutex) RLock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.writers > 0 {
		m.wait()
	}
	m.readers++
}

// RUnlock undoes RLock.
func (m *RWMutex) RUnlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readers--
	m.freed.Broadcast()
}

// wait needs mu.
func (m *RWMutex) wait() {
	if m.freed.L == nil {
		m.freed.L = &m.mu
	}
	began := time.Now()
	m.freed.Wait()
	if time.Since(began) > 0 && longWait.Load() == nil {
		longWait.Store(new(string(debug.Stack())))
	}
}

var longWait atomic.Pointer[string]

// LongWait returns the stack of a goroutine that has waited for a lock while time went by, since the
// last call. It is empty if there was none.
func LongWait() string {
	if stack := longWait.Swap(nil); stack != nil {
		return *stack
	}
	return ""
}

// Once is like sync.Once.
type Once struct {
	mu   Mutex
	done atomic.Bool
}

// Do calls f unless it has been called, and returns once it has returned.
func (o *Once) Do(f func()) {
	if o.done.Load() {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.done.Load() {
		defer o.done.Store(true)
		f()
	}
}

// OnceFunc is like sync.OnceFunc.
func OnceFunc(f func()) func() {
	var once Once
	return func() { once.Do(f) }
}

// OnceValue is like sync.OnceValue.
func OnceValue[T any](f func() T) func() T {
	var once Once
	var value T
	return func() T {
		once.Do(func() { value = f() })
		return value
	}
}
