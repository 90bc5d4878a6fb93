package rules

import (
	"slices"
	"time"
)

const (
	// LeastCopyRate is the bytes a second that a member may always replay, on top of twice what producers add. So a
	// lost copy is made good in bounded time, and no producer has to be slowed because a replay was.
	LeastCopyRate = 128 << 20
	// mostCopyRate is where the limit is lifted. A limit that rose without end would take long to come down.
	mostCopyRate = 32 * LeastCopyRate

	// A replay slows down after a beat whose slowest commit took more than tolerance times the usual. It speeds up
	// after any other, but more gently, so the rate settles where about one beat in eight is slow.
	tolerance = 1.5
	speedUp   = 1.05
	slowDown  = 0.7

	// The usual commit time is known after leastBeats with commits, and comes from the last usualBeats of them.
	leastBeats = 10
	usualBeats = 50
	// producersGone is how long after the last commit a replay is let go.
	producersGone = 3 * Beat
)

// CopyRate is a leader's decision on how fast members replay history from their peers, which takes disks, links
// and processors from the producers. The zero value sets no limit.
type CopyRate struct {
	// Limit is the bytes a second for each member, or 0 if there is none.
	Limit int64

	beyondGrowth float64         // the part of the limit that follows the commit times
	growth       float64         // the bytes a second that producers have added lately
	quietFor     time.Duration   // since the last commit
	usual        []time.Duration // the slowest commit of each beat in which nobody replayed, oldest first
}

// CopyInput is what a leader has seen since its last decision, about one Beat ago.
type CopyInput struct {
	Elapsed time.Duration
	// Slowest is the longest that a producer has waited for a commit, or 0 if there was none.
	Slowest time.Duration
	// Appended is the bytes that producers have added.
	Appended int64
	// Copying means that a member is replaying. Needed means that no majority is left without those that are.
	Copying, Needed bool
}

// NextCopyRate lets a replay go as fast as it can without holding up the producers.
func NextCopyRate(c CopyRate, in CopyInput) CopyRate {
	// Producers add in bursts, so the growth rises at once and falls slowly.
	c.growth = max(float64(in.Appended)/in.Elapsed.Seconds(), c.growth*0.9)
	if in.Slowest == 0 {
		c.quietFor += in.Elapsed
	} else {
		c.quietFor = 0
	}

	anyProducer := c.beyondGrowth > 0 || in.Slowest > 0
	switch {
	case !anyProducer || c.quietFor >= producersGone:
		return CopyRate{usual: c.usual}
	case !in.Copying || len(c.usual) < leastBeats:
		// A leader that has seen no commits without a replay takes those beside the slowest replay for usual.
		c.beyondGrowth = LeastCopyRate
		c.usual = withNewest(c.usual, in.Slowest)
	case float64(in.Slowest) > tolerance*float64(medianOf(c.usual)):
		c.beyondGrowth = max(c.beyondGrowth*slowDown, LeastCopyRate)
	default:
		c.beyondGrowth = min(max(c.beyondGrowth*speedUp, LeastCopyRate), mostCopyRate)
	}

	c.Limit = int64(c.beyondGrowth + 2*c.growth)
	if in.Needed || c.beyondGrowth == mostCopyRate {
		c.Limit = 0
	}
	return c
}

// withNewest returns the last usualBeats of the times, with one more unless that is 0.
func withNewest(times []time.Duration, newest time.Duration) []time.Duration {
	if newest == 0 {
		return times
	}
	kept := times[max(len(times)-usualBeats+1, 0):]
	return append(slices.Clip(kept), newest)
}

func medianOf(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
