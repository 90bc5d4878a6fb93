package plane

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

const (
	// copyRateLease is how long a member keeps to a limit that no leader repeats. It lasts through a change of epoch.
	copyRateLease = time.Second
	// copyCredit is how much unused time a replay may make up for. It covers a timer that fires late.
	copyCredit = 4 * time.Millisecond
)

// copyJudge is the leader's half of pacing a replay by the producers' commit times.
type copyJudge struct {
	slowest sharedDuration // commit since the last decision

	mu        sync.Mutex // guards the rest
	rate      rules.CopyRate
	decidedAt time.Duration
	written   int64 // by then
}

// noteCommit may be called with any lock held.
func (j *copyJudge) noteCommit(group arrival, now time.Time) {
	if resent := group.bytes == 0; !resent {
		j.slowest.raise(max(now.Sub(group.at), 1))
	}
}

// copyLimit returns the bytes a second at which members should replay, or 0 for no limit. The followers' heartbeats
// drive it, and it decides afresh about once a beat. It takes p.mu, and then the judge's lock.
func (p *Plane) copyLimit(now time.Duration) int64 {
	copying, needed := p.whoCopies()
	j := &p.copyJudge
	j.mu.Lock()
	defer j.mu.Unlock()
	elapsed := now - j.decidedAt
	if elapsed < rules.Beat*3/4 {
		return j.rate.Limit
	}
	written := p.Written()
	j.rate = rules.NextCopyRate(j.rate, rules.CopyInput{
		Elapsed:  elapsed,
		Slowest:  time.Duration(j.slowest.nanoseconds.Swap(0)),
		Appended: written - j.written,
		Copying:  copying,
		Needed:   needed,
	})
	j.decidedAt = now
	j.written = written
	return j.rate.Limit
}

// whoCopies reports whether any member is replaying, and whether a majority needs one that is. It takes p.mu.
func (p *Plane) whoCopies() (copying, needed bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, l := range p.links {
		copying = copying || l.copying.Load()
	}
	if !copying {
		return false, false
	}
	othersSuffice := rules.MostOf(p.Reconciled().Epoch.Voters, func(voter catalog.MemberID) bool {
		l, linked := p.links[voter]
		return voter == p.self || linked && !l.copying.Load()
	})
	return true, !othersSuffice
}

// copyPace is the replaying member's half. It is safe for concurrent use.
type copyPace struct {
	limiter *rate.Limiter
	fixed   bool           // the operator has chosen the rate, and the leader has no say
	until   sharedDuration // when the leader's limit lapses
}

// newCopyPace takes the operator's rate, or 0 to follow the leader's.
func newCopyPace(bytesPerSecond int64) *copyPace {
	return &copyPace{limiter: newLimiter(bytesPerSecond), fixed: bytesPerSecond != 0}
}

// hear takes in the leader's limit, which is 0 if there is none.
func (c *copyPace) hear(bytesPerSecond int64, now time.Duration) {
	switch {
	case c.fixed:
	case bytesPerSecond <= 0:
		c.until.store(0)
	default:
		limit := float64(max(bytesPerSecond, rules.LeastCopyRate))
		c.limiter.SetLimit(rate.Limit(limit))
		c.limiter.SetBurst(max(int(limit*copyCredit.Seconds()), limiterBurst))
		c.until.store(now + copyRateLease)
	}
}

// limited reports whether the replay has a rate to keep to.
func (c *copyPace) limited(now time.Duration) bool { return c.fixed || now < c.until.load() }

// pay waits until so many bytes that have been replayed are within the rate.
func (c *copyPace) pay(ctx context.Context, bytes int, now time.Duration) error {
	if !c.limited(now) {
		return nil
	}
	return pay(ctx, c.limiter, bytes)
}
