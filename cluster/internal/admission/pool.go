package admission

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// pool shares an amount out among hosts, first come first served, with a ceiling for each.
type pool struct {
	total *semaphore.Weighted
	share int64

	mu    sync.Mutex
	hosts map[string]*account
}

// account exists only while something is held or awaited.
type account struct {
	share *semaphore.Weighted
	users int
}

// shortage says what had run out.
type shortage int

const (
	none shortage = iota
	ofShare
	ofTotal
)

func newPool(total, share int64) *pool {
	return &pool{total: semaphore.NewWeighted(total), share: share, hosts: map[string]*account{}}
}

// take queues for the host's share first, so that one host cannot fill the queue of all.
func (p *pool) take(
	ctx context.Context, host string, amount int64, wait time.Duration,
) (giveBack func(), short shortage) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	a := p.open(host)
	if !acquire(ctx, a.share, amount) {
		p.close(host)
		return nil, ofShare
	}
	if !acquire(ctx, p.total, amount) {
		a.share.Release(amount)
		p.close(host)
		return nil, ofTotal
	}
	return func() {
		p.total.Release(amount)
		a.share.Release(amount)
		p.close(host)
	}, none
}

// acquire takes what is free even if the time is up, as it may be after a pause of the process.
func acquire(ctx context.Context, s *semaphore.Weighted, amount int64) bool {
	return s.Acquire(ctx, amount) == nil || s.TryAcquire(amount)
}

func (p *pool) open(host string) *account {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hosts[host] == nil {
		p.hosts[host] = &account{share: semaphore.NewWeighted(p.share)}
	}
	p.hosts[host].users++
	return p.hosts[host]
}

func (p *pool) close(host string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hosts[host].users--
	if p.hosts[host].users == 0 {
		delete(p.hosts, host)
	}
}
