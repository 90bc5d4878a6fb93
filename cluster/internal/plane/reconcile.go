package plane

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// CatalogChanged tells the plane that the store has a newer catalog.
func (p *Plane) CatalogChanged() { p.reconcileBell.Ring() }

func (p *Plane) keepReconciled(ctx context.Context) {
	for p.reconcileBell.Wait(ctx, 0) {
		if err := p.reconcile(p.Store.Applied()); err != nil {
			p.Fatal(err)
			return
		}
	}
}

// reconcile brings every stream to c. Whoever then sees c in Catalog knows that its fence is up.
func (p *Plane) reconcile(c *catalog.Catalog) error {
	previous := p.Reconciled()
	newEpoch := previous == nil || previous.Epoch.Number != c.Epoch.Number
	for _, r := range c.Recordings {
		p.mu.RLock()
		s := p.streams[r.ID]
		p.mu.RUnlock()
		var err error
		if s == nil {
			s, err = p.openStream(r, 0)
		}
		// Only this goroutine writes s.recording.
		if err == nil && (s.recording != r || newEpoch && !r.Stopped) {
			err = s.reconcile(r, c.Running(r))
		}
		if err != nil {
			return err
		}
	}
	dropped := false
	for _, s := range p.all() {
		if c.Deleted(s.id) {
			p.drop(s)
			dropped = true
		}
	}
	p.reconciled.Store(c)
	if dropped {
		p.sweepBell.Ring()
	}
	p.Changed.Notify()
	return nil
}

func (p *Plane) drop(s *Replica) {
	p.mu.Lock()
	delete(p.streams, s.id)
	p.mu.Unlock()
	s.retire()
	_ = s.log.Close() // its files are about to go
	p.ledger.Forget(s.id)
}

// keepSwept deletes files apart from the reconciler, so that a large purge delays no failover.
func (p *Plane) keepSwept(ctx context.Context) {
	const retry = 5 * time.Second
	for wait := time.Duration(0); p.sweepBell.Wait(ctx, wait); {
		wait = 0
		err := p.Sweep()
		noteFailure(&p.sweepFailure, err)
		if err != nil {
			p.Log.Error().Err(err).Msg("could not delete purged files, or move detached ones")
			wait = retry
		}
		p.disk.measure()
	}
}

// Sweep deletes or moves the files that the catalog has let go. It goes on past a recording that
// fails, so that one bad folder does not let the disk fill up.
func (p *Plane) Sweep() error {
	p.sweeping.Lock()
	defer p.sweeping.Unlock()
	c := p.Reconciled()
	stored, firstErr := p.Store.StoredRecordings()
	for _, id := range stored {
		var err error
		if c.Deleted(id) {
			err = p.Store.RemoveRecording(id)
		} else if s, _ := p.Replica(id); s != nil && s.unswept.Swap(false) {
			if err = s.log.Sweep(); err != nil {
				s.unswept.Store(true)
			}
		}
		// A recording that was purged meanwhile has a closed log, and the next sweep removes it.
		if !p.Store.Applied().Deleted(id) || c.Deleted(id) {
			firstErr = cmp.Or(firstErr, err)
		}
	}
	return firstErr
}

func noteFailure(failure *atomic.Pointer[error], err error) {
	if err == nil {
		failure.Store(nil)
	} else {
		failure.Store(&err)
	}
}

// keepTrustSaved writes lifted suspicions in groups, off the path of any acknowledgement.
func (p *Plane) keepTrustSaved(ctx context.Context) {
	for wait := time.Duration(0); p.trustBell.Wait(ctx, wait); {
		wait = 0
		if err := p.ledger.Save(); err != nil {
			p.Log.Error().Err(err).Msg("could not record that this member is trusted again")
			wait = 5 * time.Second
		}
	}
}
