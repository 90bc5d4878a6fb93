// Package clock keeps the time that a majority of the voters agrees with. Stamps and age limits use
// it, so that one member's wrong clock misdates nothing and deletes nothing.
//
// Every clock is held as its offset from this process's monotonic clock. That one never jumps, so a
// reading stays good while it ages, and the agreed time runs on when no majority can be heard.
package clock

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

const (
	// Tolerance is how far apart two clocks may be and still agree.
	Tolerance = 2 * time.Second
	// near is how close to the agreed time this member's own clock is used as it is. Readings of other
	// clocks carry the network's noise.
	near = 50 * time.Millisecond
	// freshFor is how long a reading counts.
	freshFor = 3 * time.Second
)

// offset is what to add to the monotonic clock to get a wall clock's time.
type offset time.Duration

func distance(a, b offset) time.Duration { return time.Duration(a - b).Abs() }

// sample is what another voter last said.
type sample struct {
	wall   offset  // its own clock
	agreed *offset // the time that it takes to be agreed, if any
	taken  time.Time
}

// Clock is safe for concurrent use. ForAges, Hear and Update take its lock, and take no other under it.
// The rest need none, so that stamping a batch never waits.
type Clock struct {
	base time.Time
	wall func(now time.Time) batch.Time

	agreed atomic.Pointer[offset] // nil until there has been a majority

	mu      sync.Mutex // guards the rest
	samples map[catalog.MemberID]sample
	alone   bool   // this member is the only voter
	slowest offset // the least agreed offset so far
}

// New returns a clock that knows no agreed time yet. wall gives this member's own wall clock at a
// moment that time.Now has returned. Nil means the machine's.
func New(wall func(now time.Time) time.Time) *Clock {
	c := &Clock{base: time.Now(), samples: map[catalog.MemberID]sample{}, slowest: math.MaxInt64}
	c.wall = func(now time.Time) batch.Time { return batch.Time(now.UnixNano()) }
	if wall != nil {
		c.wall = func(now time.Time) batch.Time { return batch.Time(wall(now).UnixNano()) }
	}
	return c
}

func (c *Clock) offsetOf(t batch.Time, at time.Time) offset {
	return offset(t) - offset(at.Sub(c.base))
}

// Known reports whether there is an agreed time. Until then the clock gives this member's own.
func (c *Clock) Known() bool { return c.agreed.Load() != nil }

// Now returns the agreed time.
func (c *Clock) Now() batch.Time { return c.At(time.Now()) }

// At is Now for a caller that has just called time.Now.
func (c *Clock) At(now time.Time) batch.Time {
	own := c.wall(now)
	agreed := c.agreed.Load()
	if agreed == nil {
		return own
	}
	t := batch.Time(now.Sub(c.base)) + batch.Time(*agreed)
	if time.Duration(own-t).Abs() < near {
		return own
	}
	return t
}

// ForAges is the time against which age limits are measured. A single node has nobody to correct it,
// so there this never runs faster than the monotonic clock.
func (c *Clock) ForAges() batch.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.alone {
		return batch.Time(time.Since(c.base)) + batch.Time(c.slowest)
	}
	return c.Now()
}

// Skew is how far this member's own clock is ahead of the agreed time.
func (c *Clock) Skew() time.Duration {
	now := time.Now()
	return time.Duration(c.wall(now) - c.At(now))
}

// Read answers another member's question.
func (c *Clock) Read() api.ClockReading {
	now := time.Now()
	reading := api.ClockReading{Wall: c.wall(now)}
	if c.Known() {
		reading.Agreed = c.At(now)
	}
	return reading
}

// Hear takes in a voter's reading, made at some moment between asked and answered.
func (c *Clock) Hear(voter catalog.MemberID, reading api.ClockReading, asked, answered time.Time) {
	// Of all that the reading may mean, this takes what is closest to the present belief.
	believed := c.offsetOf(c.At(answered), answered)
	closest := func(t batch.Time) offset {
		least := c.offsetOf(t, answered)
		most := c.offsetOf(t, asked)
		return min(max(believed, least), most)
	}
	heard := sample{wall: c.offsetOf(c.wall(answered), answered), taken: answered}
	if reading.Wall != 0 {
		heard.wall = closest(reading.Wall)
	}
	if reading.Agreed != 0 {
		heard.agreed = new(closest(reading.Agreed))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.samples[voter] = heard
}

// Update works the agreed time out again, from this member's clock and the other voters'.
func (c *Clock) Update(others []catalog.MemberID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.samples, func(_ catalog.MemberID, s sample) bool { return now.Sub(s.taken) > freshFor })
	walls := []offset{c.offsetOf(c.wall(now), now)}
	last := c.agreed.Load()
	for _, voter := range others {
		heard, fresh := c.samples[voter]
		if !fresh {
			continue
		}
		walls = append(walls, heard.wall)
		last = cmp.Or(last, heard.agreed) // a member that has just started takes another's word for it
	}
	agreed := agree(walls, len(others)+1, last)
	if agreed == nil {
		return
	}
	c.agreed.Store(agreed)
	c.alone = len(others) == 0
	c.slowest = min(c.slowest, *agreed)
}

// agree returns the time that a majority stands behind, or else the last one that did, which may be
// nil. walls holds the voters' clocks that were heard, this member's first.
func agree(walls []offset, voters int, last *offset) *offset {
	if !rules.IsMajority(len(walls), voters) {
		return last
	}
	if len(walls) != 2 {
		// One wrong clock is at one end or the other, so it is never the median.
		sorted := slices.Sorted(slices.Values(walls))
		return &sorted[(len(sorted)-1)/2]
	}
	// Of two clocks either may be the wrong one, so they count only if they agree.
	own, other := walls[0], walls[1]
	switch {
	case distance(own, other) > Tolerance:
		return last
	case last != nil && distance(other, *last) < distance(own, *last):
		return &other
	}
	return &own
}
