package plane

import (
	"context"
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
)

// Start recovers every log that is not at rest and settles, durably, where this member is suspect. Only then
// does the plane answer anyone. It works until ctx ends. No recording starts with a better standing than atBest.
func (p *Plane) Start(ctx context.Context, atBest ledger.Standing) (err error) {
	p.ledger, err = ledger.Open(p.fs, p.dataDir, p.runDir, p.self)
	if err != nil {
		return err
	}
	if atBest != ledger.Trusted {
		p.ledger.ForgetMarkedCommits()
	}
	c := p.store.Applied()
	awake, err := p.findAwake(c, atBest)
	if err != nil {
		return err
	}
	if err := p.lowerStandings(c, awake, atBest); err != nil {
		return err
	}
	if p.store.Rebuilding() {
		if err := p.store.FinishRebuild(); err != nil {
			return err
		}
	}
	roll := p.ledger.RestingIDs()
	if err := p.recoverAll(c, awake); err != nil {
		return err
	}
	roll = p.beginRollCall(roll)
	p.publish(c)

	p.sweepBell.Ring()
	p.workers.Go(func() { p.callRoll(ctx, roll) })
	for _, work := range []func(context.Context){
		p.keepReconciled, p.keepCaughtUp, p.keepRepaired, p.keepSwept, p.keepResting, p.keepTrustSaved, p.keepMarks,
		p.keepReopening, p.scrub,
	} {
		p.workers.Go(func() { work(ctx) })
	}
	return nil
}

// findAwake ends the rests that the catalog has overtaken, and lists the recordings that are not at rest. A
// directory that may be a backup could have its list of rests from another moment than its segments.
func (p *Plane) findAwake(c *catalog.Catalog, atBest ledger.Standing) (awake []catalog.RecordingID, err error) {
	var stand []catalog.RecordingID
	for recording := range c.Recordings.All() {
		if atBest == ledger.Trusted && p.ledger.RestStands(recording) {
			stand = append(stand, recording.ID)
		} else {
			awake = append(awake, recording.ID)
		}
	}
	return awake, p.ledger.KeepRests(stand)
}

// recoverAll opens the recordings, puts the ledger to work, and reconciles those that must stay open.
func (p *Plane) recoverAll(c *catalog.Catalog, ids []catalog.RecordingID) error {
	ends := ledger.Ends{}
	for _, id := range ids {
		recording := c.Recordings.Get(id)
		acknowledged, _ := p.ledger.Acknowledged(recording)
		r, err := p.recoverReplica(recording, acknowledged)
		if err != nil {
			return err
		}
		if r.restAtOnce(recording) {
			continue
		}
		r.unswept.Store(true)
		p.admitReplica(r)
		ends[id] = r.log.End()
	}
	if err := errors.Join(p.ledger.SaveRests(), p.ledger.Activate(ends)); err != nil {
		return err
	}
	recovered := p.allReplicas() // first, since others can wake recordings once there is a target
	p.target.Store(c)
	for _, r := range recovered {
		recording := r.View().Recording
		if err := r.reconcile(recording, c.Running(recording)); err != nil {
			return err
		}
		r.Release()
	}
	return nil
}

// restAtOnce is tryToRest for a replica that a start has just recovered, and reports whether it has closed
// it. So even a start that has to open every recording never has many open.
func (r *Replica) restAtOnce(recording *catalog.Recording) bool {
	rest, fit := r.prepareRest(recording)
	if !fit && !r.belongsInBacklog(recording) {
		return false
	}
	if _, swept, err := r.log.SweepUntil(time.Now()); !swept || err != nil {
		return false
	}
	p := r.plane
	if fit {
		p.ledger.Trust(r.id) // all of it is here, synced and undamaged
		p.trustBell.Ring()
		p.ledger.SetRest(r.id, rest)
	} else {
		p.joinBacklog(recording)
	}
	_ = r.log.Close()
	return true
}

// Close waits for the plane's work, whose context must have ended, and releases the files. If clean,
// it first syncs everything and records that.
func (p *Plane) Close(clean bool) error {
	started := p.Reconciled() != nil
	clean = clean && started
	for _, r := range p.allReplicas() {
		if clean {
			r.tryToRest()
		}
		r.retire()
	}
	p.workers.Wait()
	p.target.Store(nil)
	p.doors.awaitAll()

	var err error
	ends := ledger.Ends{}
	for _, r := range p.allReplicas() {
		r.retire() // it may have been opened meanwhile
		if clean {
			err = errors.Join(err, r.log.Checkpoint())
		}
		ends[r.id] = r.log.End()
		err = errors.Join(err, r.log.Close())
	}
	switch {
	case p.ledger == nil:
		return err
	case clean && err == nil:
		return p.ledger.CloseClean(ends)
	}
	return errors.Join(err, p.ledger.Close())
}
