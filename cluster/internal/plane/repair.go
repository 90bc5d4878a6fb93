package plane

import (
	"context"
	"errors"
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
	log := p.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	for wait := time.Duration(0); p.repairBell.Wait(ctx, wait); {
		wait = 0
		for _, s := range p.all() {
			if err := s.repairAll(ctx); err != nil && ctx.Err() == nil {
				log.Error().Err(err).Uint64("recording", uint64(s.id)).Msg("cannot repair the damage yet")
				wait = retryRepairAfter
			}
		}
	}
}

func (s *Replica) repairAll(ctx context.Context) (err error) {
	damage := s.log.Damage()
	if len(damage) == 0 {
		return nil
	}
	s.lockAndNoticeDamage()
	for _, d := range damage {
		failure := s.repair(ctx, d.Position)
		if failure == nil {
			s.plane.Meters.Repairs.Inc()
			s.plane.Log.Info().Uint64("recording", uint64(s.id)).Uint64("position", uint64(d.Position)).Msg("repaired")
		}
		err = errors.Join(err, failure)
	}
	s.lockAndNoticeDamage()
	s.refresh()
	return err
}

// repairFor spends the rest of a turn on known damage in what a leader is about to count on. Damage
// that outlasts it is passed over, or the recording could never again be started, stopped or purged.
func (s *Replica) repairFor(ctx context.Context, want api.Want, over time.Time) {
	ctx, cancel := context.WithDeadline(ctx, over)
	defer cancel()
	wanted := func(d store.Damage) bool {
		return d.Position < want.End && (want.Synced || d.Position >= s.View().Recording.LastSpan().First)
	}
	for ctx.Err() == nil && slices.ContainsFunc(s.log.Damage(), wanted) {
		if s.repairAll(ctx) != nil {
			return
		}
	}
}

func (s *Replica) lockAndNoticeDamage() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.noticeDamage(); err != nil {
		s.plane.Fatal(err)
	}
}

func (s *Replica) repair(ctx context.Context, from batch.Position) error {
	return s.replayFromPeers(ctx, fetch{from: from, until: s.log.End(), verify: true}, func(_ *replay.Merge, batches []batch.Batch) (bool, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, b := range batches {
			if more, err := s.log.Repair(b); !more || err != nil {
				return true, err
			}
		}
		return false, nil
	})
}
