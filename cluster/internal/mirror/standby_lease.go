package mirror

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

const (
	// renewStandby is how often the source hears of a standby whose leases need nothing.
	renewStandby = 30 * time.Second
	// manyLimits is how many recordings with limits are worth looking at every time. Beyond that, the stopped ones are
	// looked at only when the standby is renewed.
	manyLimits      = 2000
	leasesInRequest = 1000
)

// standbyLeases is what the source has been told of how far the standby has got.
type standbyLeases struct {
	// renewed is when the standby was last renewed with a look at all recordings.
	renewed time.Time
	lasts   time.Duration
	chains  map[catalog.RecordingID]sourceLease
}

// enrol comes before a standby reads anything, so that the source's retention waits for it.
func (k *standby) enrol(ctx context.Context) error {
	k.leases.chains = map[catalog.RecordingID]sourceLease{} // the source may have forgotten them
	err := k.renew(ctx, nil)
	if errors.Is(err, fault.Standby) {
		return k.followSuccessor(ctx)
	}
	return err
}

func (k *standby) renew(ctx context.Context, copied []catalog.End) error {
	lease := api.StandbyLease{Standby: k.mirror.asPartner(), Copied: copied}
	lasts, err := wire.SourceOf(k.source.client).Lease(ctx, lease)
	if err != nil {
		return unheard(err)
	}
	k.leases.lasts = lasts
	for _, end := range copied {
		k.leases.chains[end.Recording] = sourceLease{position: end.At, renewed: time.Now(), lasts: lasts}
	}
	return nil
}

// keepLeased lets the source's retention have what is committed here. A renewal that fails is tried again, and if the
// source is gone the stream says so.
func (k *standby) keepLeased(ctx context.Context) {
	for wait.Tick(ctx, sourceAskedEvery) {
		isDue := time.Since(k.leases.renewed) > min(renewStandby, k.leases.lasts/4)
		moved := k.leasesDue(isDue)
		var err error
		if isDue && len(moved) == 0 {
			err = k.renew(ctx, nil)
		}
		for some := range slices.Chunk(moved, leasesInRequest) {
			if err = k.renew(ctx, some); err != nil {
				break
			}
		}
		if isDue && err == nil {
			k.leases.renewed = time.Now()
		}
	}
}

// leasesDue returns how far the chains are copied whose leases are worth renewing.
func (k *standby) leasesDue(thorough bool) (due []catalog.End) {
	ours, theirs := k.ours(), k.theirs.Load()
	candidates := theirs.Recordings.With(catalog.HasRetention)
	if !thorough && theirs.Recordings.Count(catalog.HasRetention) > manyLimits {
		candidates = theirs.Recordings.Active()
	}
	for r := range candidates {
		day := ours.NewestOfChain(r.ChainID())
		if day == nil || !r.Has(catalog.HasRetention) {
			continue
		}
		copied := k.committedOf(day)
		if lease := k.leases.chains[r.ChainID()]; lease.due(r.Retention, copied) {
			due = append(due, catalog.End{Recording: r.ChainID(), At: copied})
		}
	}
	for chain := range k.leases.chains {
		if thorough && theirs.NewestOfChain(chain) == nil {
			delete(k.leases.chains, chain)
		}
	}
	return due
}

// committedOf returns the position from which the standby may still need a recording's messages.
func (k *standby) committedOf(r *catalog.Recording) batch.Position {
	if r.Delayed.Kind == catalog.DelayedCut {
		return r.Delayed.Position
	}
	if replica := k.mirror.Plane.Opened(r.ID); replica != nil {
		return replica.View().Commit
	}
	return r.Settled()
}
