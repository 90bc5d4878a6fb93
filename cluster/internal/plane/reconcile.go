package plane

import (
	"context"
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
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

// reconcile brings the replicas to c, and only then publishes c. So whoever gets c from Reconciled knows
// that its fence is up. It touches only what has changed. One goroutine at a time calls it.
func (p *Plane) reconcile(c *catalog.Catalog) error {
	previous := p.Reconciled()
	var changed, purged []catalog.RecordingID
	for id := range c.ChangedSince(previous) {
		was, is := previous.Recordings.Get(id), c.Recordings.Get(id)
		if is == nil {
			purged = append(purged, id)
			continue
		}
		changed = append(changed, id)
		// All whose files are to change are opened as they were, before a migration takes any files away.
		if was != nil && was.Stopped && ledger.ShapeOf(was) != ledger.ShapeOf(is) {
			r, err := p.wake(id)
			if r != nil {
				defer r.Release()
			}
			// Old files can be deleted whenever the recording opens again. No other change can wait for that.
			if err != nil && !store.OnlyLostFront(was, is) {
				return err
			}
		}
	}

	p.target.Store(c)
	for _, id := range purged {
		p.drop(id)
	}
	if previous.Epoch.Number != c.Epoch.Number {
		for recording := range c.Recordings.Active() {
			changed = append(changed, recording.ID)
		}
		slices.Sort(changed)
	}
	for _, id := range slices.Compact(changed) {
		if err := p.reconcileOne(previous, c, id); err != nil {
			return err
		}
	}
	p.publish(c)
	if len(purged) > 0 {
		p.sweepBell.Ring()
	}
	return nil
}

func (p *Plane) publish(c *catalog.Catalog) {
	p.reconciled.Store(c)
	p.Changed.Notify()
}

// reconcileOne opens a recording that is new, and leaves one that is at rest alone.
func (p *Plane) reconcileOne(previous, c *catalog.Catalog, id catalog.RecordingID) (err error) {
	recording := c.Recordings.Get(id)
	known := previous.Recordings.Contains(id)
	var r *Replica
	if known {
		r = p.useUnlessAtRest(id)
	} else {
		r, err = p.openNew(recording)
	}
	if r == nil {
		return err
	}
	err = r.reconcile(recording, c.Running(recording))
	r.Release()
	if err == nil && !known && recording.Stopped {
		r.tryToRest() // now, since a newcomer hears of all recordings at once, and opens them faster than they rest
	}
	return err
}

// useUnlessAtRest is useIfOpen that waits for whoever is waking the recording with an earlier target.
func (p *Plane) useUnlessAtRest(id catalog.RecordingID) *Replica {
	if r := p.useIfOpen(id); r != nil {
		return r
	}
	door := p.doors.of(id)
	door.Lock()
	defer door.Unlock()
	return p.useIfOpen(id)
}

// openNew opens a recording that this member has just heard of.
func (p *Plane) openNew(recording *catalog.Recording) (*Replica, error) {
	const acknowledged = 0
	r, err := p.recoverReplica(recording, acknowledged)
	if err != nil {
		return nil, err
	}
	r.unswept.Store(recording.LocalStart() > 0) // a migration may have brought it segments below that
	p.admitReplica(r)
	return r, nil
}

// drop forgets a purged recording, and closes its replica if it has one. It takes the recording's door, and
// under that p.mu and afterwards the replica's lock.
func (p *Plane) drop(id catalog.RecordingID) {
	door := p.doors.of(id)
	door.Lock()
	defer door.Unlock()
	p.mu.Lock()
	r := p.replicas[id]
	delete(p.replicas, id)
	p.backlog.remove(id)
	p.purged = append(p.purged, id)
	p.mu.Unlock()
	if r != nil {
		r.retire()
		_ = r.log.Close() // its files are about to go
	}
	p.unopened.set(id, nil)
	p.ledger.Forget(id)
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
	if previous != nil && previous.Stopped && ledger.ShapeOf(previous) != ledger.ShapeOf(next) {
		if err := r.plane.ledger.EndRest(r.id); err != nil {
			return err
		}
	}

	span := next.LastSpan()
	newSpan := previous == nil || previous.LastSpan().ID != span.ID
	if newSpan || !running {
		r.fence()
	}
	if newSpan || next.Stopped {
		r.leftVouched = 0
	}
	if err := r.reconcileLog(next); err != nil {
		return err
	}
	if previous != nil && frontMoved(previous, next) {
		r.unswept.Store(true)
	}
	if r.unswept.Load() {
		r.plane.sweepBell.Ring()
	}

	r.recording = next
	r.running = running
	r.commit = rules.CommitAfterCatalog(r.commit, next, newSpan)
	ours := span.Leader == r.plane.self && r.plane.leads(span.Epoch)
	if running && newSpan && ours {
		r.beginLead(span)
	}
	if next.Stopped && r.log.Synced() < next.Stop || r.hasLostWhatIsUploaded() {
		r.plane.catchUpBell.Ring()
	}
	if err := r.noticeDamage(); err != nil {
		return err
	}
	r.advance()
	r.attach()
	return nil
}

// frontMoved reports whether some files may have to be deleted or moved.
func frontMoved(previous, next *catalog.Recording) bool {
	historyMoved := previous.Start != next.Start || previous.DeletedBelow != next.DeletedBelow
	return historyMoved || previous.LocalFrom != next.LocalFrom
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
