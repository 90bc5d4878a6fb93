package plane

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/replay"
)

const (
	// catchUpTurn is how long one recording replays before newer work is looked at.
	catchUpTurn       = 2 * time.Second
	parallelCatchUp   = 4
	retryCatchUpAfter = 100 * time.Millisecond
)

// keepCaughtUp is the member's half of replay-merge. It replays from peers whatever the leader will not
// send live: stopped recordings, and the history of active ones until they are near enough to attach.
// It keeps no state of its own, so after any failure it resumes from where the files end.
func (p *Plane) keepCaughtUp(ctx context.Context) {
	log := p.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 10 * time.Second})
	for ctx.Err() == nil {
		if !p.isBehind() {
			p.awaitCatchUpWork(ctx)
			continue
		}
		fromBacklog := p.useSomeOfBacklog()
		active, stopped := p.replicasBehind()
		anySucceeded, err := catchUpRound(ctx, active, stopped)
		for _, r := range fromBacklog {
			r.Release()
		}
		if err != nil && ctx.Err() == nil {
			p.catchUp.failed(err)
			log.Warn().Err(err).Msg("cannot catch up yet")
		}
		if !anySucceeded && p.isBehind() {
			wait.Sleep(ctx, retryCatchUpAfter)
		}
	}
}

// isBehind reports whether there is anything to replay. It takes each replica's lock.
func (p *Plane) isBehind() bool {
	hasTarget := func(r *Replica) bool { return r.catchUpTarget() != 0 }
	return p.backlogMessages() > 0 || slices.ContainsFunc(p.allReplicas(), hasTarget)
}

// replicasBehind lists the replicas that have something to replay. It takes each one's lock.
func (p *Plane) replicasBehind() (active, stopped []*Replica) {
	for _, r := range p.allReplicas() {
		if r.catchUpTarget() == 0 {
			continue
		}
		if r.View().Recording.Stopped {
			stopped = append(stopped, r)
		} else {
			active = append(active, r)
		}
	}
	return active, stopped
}

// awaitCatchUpWork ends the present catch-up, and waits until there may be more to do.
func (p *Plane) awaitCatchUpWork(ctx context.Context) {
	// A replica that has just asked to attach may be sent back at once. That is still the same catch-up.
	// The bell may still be ringing for work that is done, so one ring does not end the wait.
	grace, cancel := context.WithTimeout(ctx, retryCatchUpAfter)
	defer cancel()
	for waiting := true; waiting; {
		waiting = p.catchUpBell.Wait(grace, 0)
		if p.isBehind() {
			return
		}
	}
	if done := p.catchUp.current(); done != nil && done.Bytes > attachBytes {
		p.log.Info().Int64("bytes", done.Bytes).Str("source", done.Source).Float64("seconds", done.Seconds).
			Msg("caught up")
	}
	p.catchUp.finish()
	p.catchUpBell.Wait(ctx, 0)
}

// catchUpRound gives replicas a turn each, and returns the first failure. Active recordings count towards
// commits, so they go first. The round ends early among the stopped ones, so that the active ones never
// wait long for their next turn.
func catchUpRound(ctx context.Context, active, stopped []*Replica) (anySucceeded bool, err error) {
	var turns errgroup.Group
	var succeeded atomic.Bool
	turns.SetLimit(parallelCatchUp)
	began := time.Now()
	assured := len(active) + parallelCatchUp // so many get a turn however long the round takes
	for i, r := range slices.Concat(active, stopped) {
		if i >= assured && time.Since(began) > catchUpTurn {
			break
		}
		turns.Go(func() error {
			err := r.whileOpen(func() error { return r.catchUp(ctx) })
			if err == nil {
				succeeded.Store(true)
			}
			return err
		})
	}
	err = turns.Wait()
	return succeeded.Load(), err
}

// catchUpTarget is the position to reach by replay, or 0 if there is nothing to do. A stopped
// recording is not done until it is synced. It takes r.mu.
func (r *Replica) catchUpTarget() batch.Position {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.recording == nil || r.retired:
		return 0
	case r.recording.Stopped && r.log.Synced() < r.recording.Stop:
		return r.recording.Stop
	case r.hasLostWhatIsUploaded():
		return r.recording.Uploaded()
	}
	return r.following.replayTo
}

// hasLostWhatIsUploaded reports whether a recording that waits for its takeover can get lost messages back by itself.
// If every member has lost them, no leader would ask for them, and accepting the loss would give them up for nothing.
// It needs r.mu.
func (r *Replica) hasLostWhatIsUploaded() bool {
	fenced := !r.running && !r.recording.Stopped
	lacks := r.recording.Uploaded() > r.recording.LocalStart() && r.log.End() < r.recording.Uploaded()
	return fenced && r.standing != ledger.Trusted && lacks
}

// catchUp is one turn of one replica. It takes r.mu for each step, and never while it waits for a peer.
func (r *Replica) catchUp(ctx context.Context) error {
	target := r.catchUpTarget()
	stopped := r.View().Recording.Stopped
	err := r.replayTowards(ctx, target, stopped)
	if r.log.End() < target {
		return err
	}
	if stopped {
		err := r.log.SyncUntil(time.Now().Add(catchUpTurn))
		if err != nil || r.log.Synced() < target {
			return err // the rest is for its next turn
		}
	}
	return r.finishCatchUp()
}

// replayTowards replays for one turn at the catch-up rate. An active recording goes on past the target
// until it is near enough to the source's end to attach.
func (r *Replica) replayTowards(ctx context.Context, target batch.Position, stopped bool) error {
	p := r.plane
	missing := fetch{from: r.log.End(), until: catalog.Unbounded}
	if missing.from >= target {
		return nil
	}
	if stopped {
		missing.until = target
	}
	began := time.Now()
	return r.replayFromPeers(ctx, missing, func(merge *replay.Merge, batches []batch.Batch) (enough bool, err error) {
		size := totalSize(batches)
		if !p.disk.Take(size) {
			return false, errNoRoom
		}
		p.catchUp.received(merge.Source(), size)
		p.Meters.CatchUpBytes.Add(float64(size))
		absorbErr := r.lockAndAbsorb(batches)
		// The bytes have crossed the network, so they are paid for after a failure too.
		payErr := p.copyPace.pay(ctx, size, p.pulse.now())
		near := merge.Cursor().Position >= target && merge.State() >= replay.CatchingUp
		turnOver := time.Since(began) > catchUpTurn
		return near || turnOver, cmp.Or(absorbErr, payErr)
	})
}

// finishCatchUp asks for live data again, or closes a stopped recording's file. It takes r.mu.
func (r *Replica) finishCatchUp() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.following.replayTo <= r.log.End() {
		r.following.replayTo = 0
	}
	r.advance()
	r.attach()
	if r.recording.Stopped && !r.retired {
		return r.log.Reconcile(r.recording, witness{replica: r}) // closes the file that the replay opened
	}
	return nil
}
