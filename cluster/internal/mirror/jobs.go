package mirror

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	firstPause   = 5 * time.Millisecond
	longestPause = time.Second
)

// job is work for which the catalog has an entry. It returns when it is done, or when its context ends.
type job func(context.Context)

// RunCopiers is a leader's duty. It keeps one job going for each entry of the catalog that asks for one, which is all
// that it takes for them to resume after a restart or a failover.
func (m *Mirror) RunCopiers(e *epoch.Epoch) {
	stops := map[catalog.Index]func(){}
	for !e.Ended() {
		changed := m.Plane.Changed.Next()
		wanted := m.jobs(e, m.Plane.Reconciled())
		for id, stop := range stops {
			if wanted[id] == nil {
				stop()
				delete(stops, id)
			}
		}
		for id, work := range wanted {
			if stops[id] == nil {
				stops[id] = work.start(e.Context())
			}
		}
		select {
		case <-changed:
		case <-e.Context().Done():
		}
	}
	for _, stop := range stops {
		stop()
	}
}

// jobs returns what a catalog asks for, by the entry that asked.
func (m *Mirror) jobs(e *epoch.Epoch, c *catalog.Catalog) map[catalog.Index]job {
	jobs := map[catalog.Index]job{}
	if c.Site.Role == catalog.SiteStandby {
		jobs[c.Site.Since] = func(ctx context.Context) { m.copySite(ctx, e) }
	}
	if !c.Site.TakesWrites() {
		return jobs // its replications are the primary's to run
	}
	if c.Site.Partner.Cluster != "" {
		jobs[c.Site.Since] = func(ctx context.Context) { m.tellFormerSource(ctx, e) }
	}
	// A replication keeps its id, and so its job, from day to day.
	for r := range c.Recordings.With(catalog.IsReplicating) {
		jobs[r.Replication.ID] = func(ctx context.Context) { m.copyRecording(ctx, e, r) }
	}
	return jobs
}

// start returns a function that stops the job and waits for it.
func (j job) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { j(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// keepTrying makes one attempt after another, until one succeeds or ctx ends. It reports each failure to setback, and
// logs a few of them as heldUp.
func keepTrying(ctx context.Context, log zerolog.Logger, heldUp string, attempt func() error, setback func(error)) {
	seldom := log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		err := attempt()
		if err == nil || ctx.Err() != nil {
			return
		}
		if !errors.Is(err, errAskAgain) {
			seldom.Warn().Err(err).Msg(heldUp)
			setback(err)
		}
		if time.Since(began) > longestPause {
			pause = firstPause // it worked for a while, so this is a new failure
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}
