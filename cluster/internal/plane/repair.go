package plane

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/replay"
)

const retryRepairAfter = 500 * time.Millisecond

// keepRepaired overwrites damaged batches with a peer's copies.
func (p *Plane) keepRepaired(ctx context.Context) {
	log := p.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	var retryAfter time.Duration // 0 waits for the bell alone
	for p.repairBell.Wait(ctx, retryAfter) {
		retryAfter = 0
		for _, r := range p.allReplicas() {
			if len(r.log.Damage()) == 0 {
				continue
			}
			err := r.whileOpen(func() error { return r.repairAll(ctx) })
			if err != nil && ctx.Err() == nil {
				log.Error().Err(err).Uint64("recording", uint64(r.id)).Msg("cannot repair the damage yet")
				retryAfter = retryRepairAfter
			}
		}
	}
}

// repairAll tries once to repair each known damage. It takes r.mu for each step.
func (r *Replica) repairAll(ctx context.Context) error {
	known := r.log.Damage()
	if len(known) == 0 {
		return nil
	}
	r.lockAndNoticeDamage()
	var failures error
	for _, damage := range known {
		if err := r.repair(ctx, damage.Position); err != nil {
			failures = errors.Join(failures, err)
			if ctx.Err() == nil {
				r.giveWayIfUncommitted(damage.Position)
			}
			continue
		}
		r.plane.Meters.Repairs.Inc()
		r.plane.log.Info().Uint64("recording", uint64(r.id)).Uint64("position", uint64(damage.Position)).Msg("repaired")
	}
	r.lockAndNoticeDamage()
	r.lockAndAdvance()
	if failures == nil {
		// A detached copy of a segment that was attached is kept only until the log is intact.
		r.unswept.Store(true)
		r.plane.sweepBell.Ring()
	}
	return failures
}

// failedRepair is damage that no peer could give, and when that was first found.
type failedRepair struct {
	position batch.Position
	since    time.Time
}

// giveWayIfUncommitted ends the span of a leader that keeps failing to repair what it has yet to commit. No follower
// could get past that position, so nothing more would be committed. After the takeover, whoever sent those messages
// sends them again. It takes r.mu.
func (r *Replica) giveWayIfUncommitted(damage batch.Position) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lead == nil || damage < r.commit {
		return
	}
	// One failure proves nothing, since a follower may be about to acknowledge a good copy.
	earlier := r.lead.unrepaired
	if earlier == nil || earlier.position < r.commit {
		r.lead.unrepaired = &failedRepair{position: damage, since: time.Now()}
		return
	}
	if time.Since(earlier.since) < retryRepairAfter {
		return
	}
	r.endLead()
	r.plane.writeFailed(fmt.Errorf("recording %d is damaged at position %d, which no follower has", r.id, damage))
}

// repairFor spends the rest of a turn on known damage in what a leader is about to count on. Damage
// that outlasts it is passed over, or the recording could never again be started, stopped or purged.
func (r *Replica) repairFor(ctx context.Context, want api.Want, turnEnd time.Time) {
	ctx, cancel := context.WithDeadline(ctx, turnEnd)
	defer cancel()
	matters := func(damage store.Damage) bool {
		inLastSpan := damage.Position >= r.View().Recording.LastSpan().First
		return damage.Position < want.End && (want.Synced || inLastSpan)
	}
	for ctx.Err() == nil && slices.ContainsFunc(r.log.Damage(), matters) {
		if err := r.repairAll(ctx); err != nil {
			return
		}
	}
}

// repair fetches batches from a position on, for as long as the log finds them damaged. It takes r.mu
// for each piece.
func (r *Replica) repair(ctx context.Context, from batch.Position) error {
	rest := fetch{from: from, until: r.log.End(), verify: true}
	return r.replayFromPeers(ctx, rest, func(_ *replay.Merge, batches []batch.Batch) (enough bool, err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, b := range batches {
			more, err := r.log.Repair(b)
			if !more || err != nil {
				return true, err
			}
		}
		return false, nil
	})
}
