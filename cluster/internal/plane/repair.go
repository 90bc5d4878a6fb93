package plane

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive"
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/signal"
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

func (s *Stream) repairAll(ctx context.Context) (err error) {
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
func (s *Stream) repairFor(ctx context.Context, want Want, over time.Time) {
	ctx, cancel := context.WithDeadline(ctx, over)
	defer cancel()
	wanted := func(d archive.Damage) bool {
		return d.Position < want.End && (want.Synced || d.Position >= s.View().Recording.LastSpan().First)
	}
	for ctx.Err() == nil && slices.ContainsFunc(s.log.Damage(), wanted) {
		if s.repairAll(ctx) != nil {
			return
		}
	}
}

func (s *Stream) lockAndNoticeDamage() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.noticeDamage(); err != nil {
		s.plane.Fatal(err)
	}
}

func (s *Stream) repair(ctx context.Context, from batch.Position) error {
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

// scrub rereads every segment, slowly and for ever, so that damage is found while peers still have
// a good copy. It rests ten times as long as a pass took.
func (p *Plane) scrub(ctx context.Context) {
	const leastRest = 10 * time.Second
	if p.ScrubRate == 0 {
		return
	}
	limiter := newLimiter(p.ScrubRate)
	for rest := time.Second; signal.Sleep(ctx, rest); {
		began := time.Now()
		for _, s := range p.all() {
			// A segment at a time, so that damage that nobody can repair does not hide all that follows it.
			from := s.View().Recording.Start
			for _, next := range append(s.log.Segments(), archive.Segment{First: s.log.End()}) {
				_, _ = s.Check(ctx, from, next.First, func(data []byte) error { return pay(ctx, limiter, len(data)) })
				from = max(from, next.First)
			}
			if errors.Is(s.log.CheckIndexes(), fault.Damaged) {
				p.repairBell.Ring()
			}
		}
		rest = leastRest + 10*time.Since(began)
	}
}

// Check reads a range with every checksum verified, and passes its batches to visit. It gives damage
// a moment to be repaired, and returns the positions where it was.
func (s *Stream) Check(ctx context.Context, from, until batch.Position, visit func(data []byte) error) (repaired []batch.Position, err error) {
	const repairTime, pollEvery = 5 * time.Second, 20 * time.Millisecond
	reader := s.log.NewReader(catalog.Cursor{Position: from})
	defer reader.Close()
	var damaged *batch.Position
	var since time.Time
	for ctx.Err() == nil {
		chunk, err := reader.Next(until)
		if damage, ok := errors.AsType[*fault.Error](err); ok && damage.Code == fault.Damaged {
			if damaged == nil || *damaged != *damage.Position {
				since = time.Now()
				s.plane.repairBell.Ring()
			}
			if damaged = damage.Position; time.Since(since) < repairTime && signal.Sleep(ctx, pollEvery) {
				continue
			}
		}
		if err != nil || chunk.End == chunk.From {
			return repaired, err
		}
		if damaged != nil {
			repaired, damaged = append(repaired, *damaged), nil
		}
		if err := visit(chunk.Data); err != nil {
			return repaired, err
		}
	}
	return repaired, context.Cause(ctx)
}
