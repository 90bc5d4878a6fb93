package plane

import (
	"context"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// CatalogChanged tells the plane that the store has a newer catalog.
func (p *Plane) CatalogChanged() { p.reconcileBell.Ring() }

func (p *Plane) keepReconciled(ctx context.Context) {
	for p.reconcileBell.Wait(ctx, 0) {
		if err := p.reconcile(p.store.Applied()); err != nil {
			p.fatal(err)
			return
		}
	}
}

// reconcile brings every replica to c, and only then publishes c. So whoever gets c from Reconciled
// knows that its fence is up. One goroutine at a time calls it.
func (p *Plane) reconcile(c *catalog.Catalog) error {
	previous := p.Reconciled()
	newEpoch := previous == nil || previous.Epoch.Number != c.Epoch.Number
	for recording := range c.Recordings.All() {
		r := p.findReplica(recording.ID)
		if r == nil {
			var err error
			r, err = p.openReplica(recording, 0)
			if err != nil {
				return err
			}
		}
		changed := r.recording != recording // only this goroutine writes r.recording, so it may read it unlocked
		fenced := newEpoch && !recording.Stopped
		if !changed && !fenced {
			continue
		}
		if err := r.reconcile(recording, c.Running(recording)); err != nil {
			return err
		}
	}

	dropped := false
	for _, r := range p.allReplicas() {
		if c.Deleted(r.id) {
			p.drop(r)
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

// drop closes the replica of a purged recording. It takes p.mu, and afterwards r.mu.
func (p *Plane) drop(r *Replica) {
	p.mu.Lock()
	delete(p.replicas, r.id)
	p.mu.Unlock()
	r.retire()
	_ = r.log.Close() // its files are about to go
	p.ledger.Forget(r.id)
}

// reconcile applies a newer state of the recording: the fence, the cut and the new span in one step.
// It takes r.mu.
func (r *Replica) reconcile(next *catalog.Recording, running bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.retired {
		return nil
	}
	previous := r.recording
	if previous == nil {
		mark, err := r.plane.ledger.Mark(r.id)
		if err != nil {
			return err
		}
		r.mark = mark
	}

	span := next.LastSpan()
	newSpan := previous == nil || previous.LastSpan().ID != span.ID
	if newSpan || !running {
		r.fence()
	}
	if err := r.reconcileLog(next); err != nil {
		return err
	}
	frontMoved := previous == nil || previous.Start != next.Start || previous.DeletedBelow != next.DeletedBelow
	if frontMoved {
		r.unswept.Store(true)
		r.plane.sweepBell.Ring()
	}

	r.recording = next
	r.running = running
	r.commit = rules.CommitAfterCatalog(r.commit, next, newSpan)
	ours := span.Leader == r.plane.self && r.plane.leads(span.Epoch)
	if running && newSpan && ours {
		r.beginLead(span)
	}
	if next.Stopped {
		r.plane.catchUpBell.Ring()
	}
	if err := r.noticeDamage(); err != nil {
		return err
	}
	r.advance()
	r.attach()
	return nil
}

// reconcileLog cuts the log to match next. It needs r.mu.
func (r *Replica) reconcileLog(next *catalog.Recording) error {
	before := r.log.End()
	if err := r.log.Reconcile(next, witness{replica: r}); err != nil {
		return err
	}
	after := r.log.End()
	if after >= before {
		return nil
	}
	// A log can shrink within a span too: its tail was found to be lost, or it was empty and has gained a
	// front that is not here yet. A leader would give out positions again, and a follower would miss some.
	if r.lead != nil {
		r.plane.writeFailed(
			fmt.Errorf("recording %d ended here at position %d, and now ends at %d", r.id, before, after))
	}
	r.fence()
	return nil
}

// fence stops leading or following the span, and forgets what its leader has said. It needs r.mu.
func (r *Replica) fence() {
	r.endLead()
	r.following = following{}
	r.leaderEnd = catalog.Unbounded
}
