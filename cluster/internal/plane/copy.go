package plane

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/replay"
)

const parallelCopies = 8

// CopyUpTo copies what is missing, at full speed, until all is held or the turn is over. A turn ends
// between batches, so that even the largest gets through. It returns how far each want is met.
func (p *Plane) CopyUpTo(ctx context.Context, wants []api.Want, turn time.Duration) []batch.Position {
	turnEnd := time.Now().Add(turn)
	reached := make([]batch.Position, len(wants))
	var copies errgroup.Group
	copies.SetLimit(parallelCopies)
	for i, want := range wants {
		copies.Go(func() error {
			end, err := p.copyOne(ctx, want, turnEnd)
			reached[i] = end
			if err != nil && ctx.Err() == nil {
				p.log.Debug().Err(err).Uint64("recording", uint64(want.Recording)).Msg("could not copy for the leader")
			}
			return nil
		})
	}
	_ = copies.Wait()
	return reached
}

// copyOne returns how far a want is met, even with an error. It takes the replica's lock for each step.
func (p *Plane) copyOne(ctx context.Context, want api.Want, turnEnd time.Time) (batch.Position, error) {
	r, err := p.Replica(want.Recording)
	if err != nil {
		return 0, err
	}
	defer r.Release()
	missing := fetch{from: r.log.End(), until: want.End, holders: want.Holders}
	if missing.from < missing.until && time.Now().Before(turnEnd) {
		err = r.replayFromPeers(ctx, missing, func(_ *replay.Merge, batches []batch.Batch) (enough bool, err error) {
			if !p.disk.TakeInFlight(totalSize(batches)) {
				return false, errNoRoom
			}
			turnOver := time.Now().After(turnEnd)
			return turnOver, r.lockAndAbsorb(batches)
		})
	}
	r.repairFor(ctx, want, turnEnd)
	if want.Synced || r.View().Recording.SyncLevel != catalog.SyncNone {
		err = errors.Join(err, r.log.SyncUntil(turnEnd))
	}
	r.lockAndAdvance()
	reached := r.View().Held
	if want.Synced {
		reached = min(reached, r.log.Synced())
	}
	return reached, err
}
