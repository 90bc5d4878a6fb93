package plane

import (
	"cmp"
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

const retrySweepAfter = 5 * time.Second

// keepSwept deletes files apart from the reconciler, so that a large purge delays no failover.
func (p *Plane) keepSwept(ctx context.Context) {
	var retryAfter time.Duration // 0 waits for the bell alone
	for p.sweepBell.Wait(ctx, retryAfter) {
		retryAfter = 0
		err := p.Sweep()
		p.sweepTrouble.set(err)
		if err != nil {
			p.log.Error().Err(err).Msg("could not delete purged files, or move detached ones")
			retryAfter = retrySweepAfter
		}
		p.disk.Measure()
	}
}

// Sweep deletes or moves the files that the catalog has let go. It goes on past a recording that
// fails, so that one bad folder does not let the disk fill up. It takes p.sweeping.
func (p *Plane) Sweep() error {
	p.sweeping.Lock()
	defer p.sweeping.Unlock()
	c := p.Reconciled()
	stored, firstErr := p.store.StoredRecordings()
	for _, id := range stored {
		firstErr = cmp.Or(firstErr, p.sweepRecording(c, id))
	}
	return firstErr
}

// sweepRecording sweeps one recording's folder. It needs p.sweeping.
func (p *Plane) sweepRecording(c *catalog.Catalog, id catalog.RecordingID) error {
	if c.Deleted(id) {
		return p.store.RemoveRecording(id)
	}
	r := p.findReplica(id)
	if r == nil {
		return nil
	}
	due := r.unswept.Swap(false)
	if !due {
		return nil
	}
	err := r.log.Sweep()
	if err == nil {
		return nil
	}
	r.unswept.Store(true)
	if p.store.Applied().Deleted(id) {
		return nil // it was purged meanwhile, which closed its log, and the next sweep removes it
	}
	return err
}
