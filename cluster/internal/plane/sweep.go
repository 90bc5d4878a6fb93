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
	firstErr := p.findLeftOvers(c)
	for _, id := range p.takePurged(c) {
		if err := p.store.RemoveRecording(id); err != nil {
			p.notePurged(id)
			firstErr = cmp.Or(firstErr, err)
		}
	}
	for _, r := range p.allReplicas() {
		if r.unswept.Load() {
			firstErr = cmp.Or(firstErr, r.whileOpen(r.sweep))
		}
	}
	return firstErr
}

// findLeftOvers notes, once, the folders of recordings that were purged before this start. It needs p.sweeping.
func (p *Plane) findLeftOvers(c *catalog.Catalog) error {
	if p.listed {
		return nil
	}
	stored, err := p.store.StoredRecordings()
	for _, id := range stored {
		if c.Deleted(id) {
			p.notePurged(id)
		}
	}
	p.listed = err == nil
	return err
}

// notePurged takes p.mu.
func (p *Plane) notePurged(id catalog.RecordingID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.purged = append(p.purged, id)
}

// takePurged leaves those that c still has, since a migration may have yet to take their files. It takes p.mu.
func (p *Plane) takePurged(c *catalog.Catalog) (due []catalog.RecordingID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var later []catalog.RecordingID
	for _, id := range p.purged {
		if c.Deleted(id) {
			due = append(due, id)
		} else {
			later = append(later, id)
		}
	}
	p.purged = later
	return due
}

// sweep sweeps the recording's folder. It needs p.sweeping.
func (r *Replica) sweep() error {
	r.unswept.Store(false)
	err := r.log.Sweep()
	if err == nil {
		return nil
	}
	r.unswept.Store(true)
	if r.plane.store.Applied().Deleted(r.id) {
		return nil // it was purged meanwhile, which closed its log, and the next sweep removes it
	}
	return err
}
