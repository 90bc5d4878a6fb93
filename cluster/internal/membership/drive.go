package membership

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

const (
	// changePoll is how often a change that waits is looked at again.
	changePoll = 100 * time.Millisecond
	// steadyFor is how long a learner must stay current before it votes.
	steadyFor = 200 * time.Millisecond
)

// driver is what a leader remembers from one step of a change to the next.
type driver struct {
	membership *Membership
	epoch      *epoch.Epoch

	// currentSince is zero while the newcomer is not current.
	currentSince time.Time
	// ownCopyChecked is nil unless the change leaves the leader with the only copy.
	ownCopyChecked *atomic.Bool
}

// Drive is a leader's duty. It carries out the catalog's membership change, one step at a time, as
// rules.NextChange says.
func (m *Membership) Drive(e *epoch.Epoch) {
	defer m.waiting.Store(nil)
	// A change waits for the takeover, and need not wait for its next look once that is over.
	m.Self.Life.Go(func() {
		select {
		case <-e.Started():
			m.Work.Ring()
		case <-e.Context().Done():
		}
	})

	const untilRung = 0
	d := &driver{membership: m, epoch: e}
	pause := time.Millisecond
	for m.Work.Wait(e.Context(), pause) {
		c := m.Plane.Reconciled()
		if c.Change == nil {
			d.ownCopyChecked = nil
			pause = untilRung
			continue
		}
		waitingFor, err := d.step(c)
		if err != nil {
			waitingFor = err.Error()
		}
		m.waiting.Store(&waitingFor)
		pause = time.Millisecond
		if waitingFor != "" {
			pause = changePoll
		}
	}
}

// step asks the members how they are, and takes the next step or says what it waits for.
func (d *driver) step(c *catalog.Catalog) (waitingFor string, err error) {
	m, ctx := d.membership, d.epoch.Context()
	// This is read before the reports, so that they show whatever damage the check has found.
	checkingOwnCopy := d.checkingOwnCopy(*c.Change)
	var detached rules.DetachedFiles
	if c.Change.Remove != "" {
		detached = m.Calls.GatherDetached(ctx, m.Raft.Servers(), c)
	}
	found, err := m.Calls.GatherReports(ctx, m.Raft.Servers(), c.Index)
	if err != nil {
		return "", err
	}
	newcomerSteady := d.newcomerSteady(c, found.Reports)

	if !m.deciding.Take(ctx) {
		return "", epoch.ErrEnded
	}
	defer m.deciding.Release()
	if now := m.Store.Applied().Change; now == nil || *now != *c.Change {
		return "", nil // another change has taken its place, and the reports are not about that one
	}
	members := rules.Members{Catalog: c, Seats: m.Raft.Servers(), Reports: found.Reports, Detached: detached}
	step := rules.NextChange(members, rules.ChangeProgress{
		Quorum:          d.epoch.Quorum,
		NewcomerSteady:  newcomerSteady,
		CheckingOwnCopy: checkingOwnCopy,
		AnyFenced:       len(rules.Fenced(m.Plane.Reconciled())) > 0,
	})
	return step.WaitingFor, d.take(step)
}

func (d *driver) take(step rules.Step) error {
	m, e, ctx := d.membership, d.epoch, d.epoch.Context()
	const newVoters = "the voters have changed"
	switch step.Action {
	case rules.Wait:
		return nil
	case rules.Reopen:
		e.End(newVoters)
		return nil
	case rules.Add:
		return m.Raft.AddLearner(ctx, step.Member)
	case rules.Promote:
		defer e.End(newVoters)
		return m.Raft.Promote(ctx, step.Member)
	case rules.Demote:
		defer e.End(newVoters)
		return m.Raft.Demote(ctx, step.Member.ID)
	case rules.Remove:
		return m.Raft.Remove(ctx, step.Member.ID)
	case rules.HandOver:
		return e.HandOverToBest(ctx)
	case rules.Finish:
		err := e.Commit(ctx, catalog.Mutation{EndChange: true, Seated: m.Raft.Servers().IDs()})
		if err == nil {
			m.Log.Info().Msg("membership change complete")
		}
		return err
	}
	panic(fmt.Sprintf("a membership change has no step %q", step.Action))
}

func (d *driver) newcomerSteady(c *catalog.Catalog, found rules.Reports) bool {
	if !rules.NewcomerCurrent(c, found) {
		d.currentSince = time.Time{}
		return false
	}
	if d.currentSince.IsZero() {
		d.currentSince = time.Now()
	}
	return time.Since(d.currentSince) >= steadyFor
}

// checkingOwnCopy begins a reading of all of the leader's segments if the change calls for one, and
// reports whether that is still going on.
func (d *driver) checkingOwnCopy(change catalog.Change) bool {
	if d.ownCopyChecked == nil && rules.LeavesOnlyTheLeader(d.epoch.Quorum, change) {
		checked := &atomic.Bool{}
		d.ownCopyChecked = checked
		d.membership.Self.Life.Go(func() {
			d.membership.Plane.CheckEverything(d.epoch.Context())
			checked.Store(!d.epoch.Ended())
		})
	}
	return d.ownCopyChecked != nil && !d.ownCopyChecked.Load()
}
