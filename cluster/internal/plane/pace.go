package plane

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	// paceLease is how long a pace lasts unless it is set again. It carries over from one epoch to the next,
	// but cannot outlive whoever decides on it.
	paceLease = 3 * time.Second
	// longestHold bounds one wait of one producer, however low the pace and however large its messages.
	// A producer gets a batch through after each, so very many busy ones may add more than the pace.
	longestHold = 700 * time.Millisecond
	// portionBytes is about how much a slowed producer appends between two waits.
	portionBytes = 128 << 10
	// A producer may run ahead of its share by what it has left unused, up to savedCredit's worth. A new one
	// begins with firstCredit's worth. So one that sends little never waits.
	savedCredit = 250 * time.Millisecond
	firstCredit = 20 * time.Millisecond
	// A producer that has not had to wait for calmAfter may also draw on a common reserve of up to reserveBytes,
	// which fills at one share. So an occasional upload goes through at once, but not a flood of them.
	calmAfter    = 2 * time.Second
	reserveBytes = 512 << 10
)

// pace is one setting of how fast each producer may append.
type pace struct {
	bytesPerSecond float64
	until          time.Time
	reserve        *rate.Limiter // handed on from one setting to the next

	producers atomic.Int32 // that have appended under it
	busiest   atomic.Int64 // the most bytes that one of them has appended
	held      atomic.Bool  // one of them had to wait
}

// PaceUse is what the producers have made of a pace.
type PaceUse struct {
	Producers int
	// Busiest is the most bytes that one of them has appended.
	Busiest int64
	// Held means that one of them had to wait.
	Held bool
}

// SetPace lets each producer append so many bytes a second, for paceLease. With 0, nobody is slowed.
func (p *Plane) SetPace(bytesPerSecond float64) {
	if bytesPerSecond <= 0 {
		p.pace.Store(nil)
		return
	}
	reserve := rate.NewLimiter(rate.Limit(bytesPerSecond), reserveBytes)
	if last := p.pace.Load(); last != nil {
		reserve = last.reserve
		reserve.SetLimit(rate.Limit(bytesPerSecond))
	}
	p.pace.Store(&pace{bytesPerSecond: bytesPerSecond, until: time.Now().Add(paceLease), reserve: reserve})
}

// PaceUse covers the time since the last SetPace.
func (p *Plane) PaceUse() PaceUse {
	now := p.pace.Load()
	if now == nil {
		return PaceUse{}
	}
	// A wait may be longer than a pace lasts, so those that are in one may not have come under it yet.
	waiting := p.paceWaiters.Load()
	return PaceUse{
		Producers: int(max(now.producers.Load(), waiting)),
		Busiest:   now.busiest.Load(),
		Held:      now.held.Load() || waiting > 0,
	}
}

// Allowance is one producer's account of what it has appended under a pace. It is for one goroutine, and
// the zero value is ready to use.
type Allowance struct {
	countedIn *pace
	counted   int64     // the bytes appended under that one
	paidUntil time.Time // when all that it has appended would have gone by at its share
	heldUntil time.Time // the end of its last wait
}

// awaitTurn returns how many of a group's batches a producer may append now, which is at least one. Without
// a pace that is all of them, at once. It stops waiting if ctx ends or done is closed.
func (p *Plane) awaitTurn(ctx context.Context, done <-chan struct{}, a *Allowance, group []batch.Batch) (count int) {
	current := p.pace.Load()
	if current == nil {
		return len(group)
	}
	now := time.Now()
	if now.After(current.until) {
		p.pace.CompareAndSwap(current, nil)
		return len(group)
	}

	size := 0
	for count < len(group) && size < portionBytes {
		size += len(group[count])
		count++
	}
	hold := a.charge(current, size, now)
	if hold <= 0 {
		return count
	}
	current.held.Store(true)
	p.paceWaiters.Add(1)
	defer p.paceWaiters.Add(-1)
	select {
	case <-time.After(hold):
	case <-done:
	case <-ctx.Done():
	}
	p.Meters.PacedTime.Add(time.Since(now).Seconds())
	return count
}

// charge enters so many bytes, and returns how long the producer must wait before it appends them.
func (a *Allowance) charge(current *pace, size int, now time.Time) (hold time.Duration) {
	if a.countedIn != current {
		a.countedIn, a.counted = current, 0
		current.producers.Add(1)
	}
	a.counted += int64(size)
	if a.counted > current.busiest.Load() { // of two that come at once, either will do
		current.busiest.Store(a.counted)
	}
	if a.paidUntil.IsZero() {
		a.paidUntil = now.Add(-firstCredit)
	}
	cost := time.Duration(float64(size) / current.bytesPerSecond * float64(time.Second))
	credit := min(now.Sub(a.paidUntil), savedCredit)
	hold = min(cost-credit, longestHold) // the rest is forgiven
	calm := now.Sub(a.heldUntil) > calmAfter
	if hold > 0 && calm && current.reserve.AllowN(now, size) {
		hold = 0
	}
	if hold > 0 {
		a.heldUntil = now.Add(hold)
	}
	a.paidUntil = now.Add(hold)
	return hold
}

// writeCount counts the bytes that this member has appended to its logs. It takes no lock.
type writeCount struct {
	bytes atomic.Int64
	bell  wait.Bell
}

func (c *writeCount) add(batches []batch.Batch) {
	c.bytes.Add(int64(totalSize(batches)))
	c.bell.Ring()
}

// Written is the bytes that this member has appended to its logs since it started.
func (p *Plane) Written() int64 { return p.written.bytes.Load() }

// AwaitWrite returns once anything has been appended since it last returned, and reports whether ctx goes
// on. It is for one goroutine.
func (p *Plane) AwaitWrite(ctx context.Context) bool { return p.written.bell.Wait(ctx, 0) }
