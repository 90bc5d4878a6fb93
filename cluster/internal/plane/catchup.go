package plane

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/replay"
)

const (
	// catchUpTurn is how long one recording replays before newer work is looked at.
	catchUpTurn     = 2 * time.Second
	parallelCatchUp = 4
	retryCopyAfter  = 100 * time.Millisecond
	limiterBurst    = 256 << 10
)

func newLimiter(bytesPerSecond int64) *rate.Limiter {
	if bytesPerSecond == 0 {
		return rate.NewLimiter(rate.Inf, limiterBurst)
	}
	return rate.NewLimiter(rate.Limit(bytesPerSecond), limiterBurst)
}

func pay(ctx context.Context, limiter *rate.Limiter, bytes int) (err error) {
	for ; bytes > 0 && err == nil; bytes -= limiterBurst {
		err = limiter.WaitN(ctx, min(bytes, limiterBurst))
	}
	return err
}

type progress struct {
	mu    sync.Mutex
	began time.Time // zero while there is nothing to catch up
	now   api.CatchUp
}

func (p *progress) update(change func(*api.CatchUp)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.began.IsZero() {
		p.began = time.Now()
	}
	change(&p.now)
}

func (p *progress) current() *api.CatchUp {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.began.IsZero() {
		return nil
	}
	now := p.now
	now.Seconds = time.Since(p.began).Seconds()
	return &now
}

func (p *progress) finish() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.began, p.now = time.Time{}, api.CatchUp{}
}

// keepCaughtUp is the member's half of replay-merge. It replays from peers whatever the live stream
// will not bring: stopped recordings, and the history of active ones until they are near enough to
// attach. It keeps no state of its own, so after any failure it resumes from where the files end.
func (p *Plane) keepCaughtUp(ctx context.Context) {
	log := p.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 10 * time.Second})
	for ctx.Err() == nil {
		work := slices.DeleteFunc(p.all(), func(s *Replica) bool { return s.catchUpTarget() == 0 })
		if len(work) == 0 {
			// A stream that was just told to attach may be sent back at once.
			if p.catchUpBell.Wait(ctx, retryCopyAfter); !slices.ContainsFunc(p.all(), func(s *Replica) bool { return s.catchUpTarget() != 0 }) {
				p.finishCatchUp()
				p.catchUpBell.Wait(ctx, 0)
			}
			continue
		}
		// Active recordings count towards commits, so they go first and never wait long for stopped ones.
		active := slices.DeleteFunc(slices.Clone(work), func(s *Replica) bool { return s.View().Recording.Stopped })
		work = append(active, slices.DeleteFunc(work, func(s *Replica) bool { return !s.View().Recording.Stopped })...)
		var turns errgroup.Group
		var succeeded atomic.Bool
		turns.SetLimit(parallelCatchUp)
		began := time.Now()
		for i, s := range work {
			if i >= len(active)+parallelCatchUp && time.Since(began) > catchUpTurn {
				break
			}
			turns.Go(func() error {
				err := s.catchUp(ctx)
				succeeded.CompareAndSwap(false, err == nil)
				return err
			})
		}
		if err := turns.Wait(); err != nil && ctx.Err() == nil {
			p.catchUp.update(func(now *api.CatchUp) { now.Error = err.Error() })
			log.Warn().Err(err).Msg("cannot catch up yet")
		}
		if !succeeded.Load() {
			wait.Sleep(ctx, retryCopyAfter)
		}
	}
}

func (p *Plane) finishCatchUp() {
	if done := p.catchUp.current(); done != nil && done.Bytes > attachBytes {
		p.Log.Info().Int64("bytes", done.Bytes).Str("source", done.Source).Float64("seconds", done.Seconds).Msg("caught up")
	}
	p.catchUp.finish()
}

// catchUpTarget is the position to reach by replay, or 0 if there is nothing to do. A stopped
// recording is not done until it is synced.
func (s *Replica) catchUpTarget() batch.Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r := s.recording; {
	case r == nil || s.retired:
		return 0
	case r.Stopped && s.log.Synced() < r.Stop:
		return r.Stop
	}
	return s.follow.replayTo
}

func (s *Replica) catchUp(ctx context.Context) error {
	p, target, stopped := s.plane, s.catchUpTarget(), s.View().Recording.Stopped
	f := fetch{from: s.log.End(), until: catalog.Unbounded}
	if stopped {
		f.until = target
	}
	var err error
	if began := time.Now(); f.from < target {
		err = s.replayFromPeers(ctx, f, func(merge *replay.Merge, batches []batch.Batch) (bool, error) {
			size := totalSize(batches)
			if !p.disk.take(size) {
				return false, errNoRoom
			}
			p.catchUp.update(func(now *api.CatchUp) { *now = api.CatchUp{Source: merge.Source(), Bytes: now.Bytes + int64(size)} })
			p.Meters.CatchUpBytes.Add(float64(size))
			err := cmp.Or(s.lockAndAbsorb(batches), pay(ctx, p.catchUpLimit, size))
			near := merge.Cursor().Position >= target && merge.State() >= replay.CatchingUp
			return near || time.Since(began) > catchUpTurn, err
		})
	}
	if s.log.End() < target {
		return err
	}
	if stopped {
		if err := s.log.Sync(); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.follow.replayTo <= s.log.End() {
		s.follow.replayTo = 0
	}
	s.advance()
	s.attach()
	if s.recording.Stopped && !s.retired {
		return s.log.Reconcile(s.recording, (*witness)(s)) // closes the file that the copy opened
	}
	return nil
}
