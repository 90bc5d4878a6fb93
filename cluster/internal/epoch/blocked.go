package epoch

import (
	"context"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// WhyBlocked is empty unless the recording is blocked. Then it says why, and what to do.
func (e *Epoch) WhyBlocked(id catalog.RecordingID) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.blocked[id]
}

// Blocked is WhyBlocked for all blocked recordings.
func (e *Epoch) Blocked() map[catalog.RecordingID]string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.blocked)
}

// setBlocked takes the map over, and wakes the requests that wait for a recording to start or block.
func (e *Epoch) setBlocked(blocked map[catalog.RecordingID]string) {
	before := e.Blocked()
	for id, why := range blocked {
		if why != before[id] {
			e.log.Warn().Uint64("recording", uint64(id)).Msg("blocked: " + why)
		}
	}
	e.mu.Lock()
	e.blocked = blocked
	e.mu.Unlock()
	e.plane.Changed.Notify()
}

func (e *Epoch) unblock(id catalog.RecordingID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.blocked, id)
}

func (e *Epoch) acceptedLosses() map[catalog.RecordingID]string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.accepted)
}

// AcceptLoss lets every blocked recording go on from the longest tail that there is, in an operator's
// name. It returns those recordings once they have started.
func (e *Epoch) AcceptLoss(ctx context.Context, operator string) ([]catalog.RecordingID, error) {
	var fenced []catalog.RecordingID
	for _, r := range rules.Fenced(e.plane.Reconciled()) {
		fenced = append(fenced, r.ID)
	}
	if _, err := e.AwaitTakeover(ctx, fenced...); err != nil {
		return nil, err
	}

	e.mu.Lock()
	for id := range e.blocked {
		e.accepted[id] = operator
	}
	accepted := slices.Collect(maps.Keys(e.accepted))
	e.mu.Unlock()

	e.surveyNow.Ring()
	if err := e.AwaitAllStarted(ctx); err != nil {
		return nil, fault.New(fault.OutcomeUnknown, "the loss is accepted, but the recordings have not started yet")
	}
	return accepted, nil
}

// AwaitTakeover returns a catalog in which each of the recordings has started in this epoch, or is
// stopped, purged or blocked. Its commit position then covers all that any reader had seen of it at the call.
func (e *Epoch) AwaitTakeover(ctx context.Context, ids ...catalog.RecordingID) (*catalog.Catalog, error) {
	ctx, cancel := context.WithTimeout(ctx, LeaderWait)
	defer cancel()
	var c *catalog.Catalog
	undecided := func(id catalog.RecordingID) bool {
		r, err := c.Recording(id)
		return err == nil && rules.IsFenced(c, r) && e.WhyBlocked(id) == ""
	}
	err := e.plane.Changed.Await(ctx, func() bool {
		c = e.plane.Reconciled()
		return !slices.ContainsFunc(ids, undecided)
	})
	if err != nil || c.Epoch.Number != e.Number {
		return nil, fault.New(fault.Unavailable, "%s is still taking over as leader", e.self.Name)
	}
	// A blocked recording has no end to name, and what an earlier epoch vouched for must not keep it from recovery.
	if err := e.plane.AwaitVouched(ctx, runningAmong(c, ids)); err != nil {
		return nil, err
	}
	return c, nil
}

// runningAmong picks the recordings that are active and have started in the catalog's epoch.
func runningAmong(c *catalog.Catalog, ids []catalog.RecordingID) (running []catalog.RecordingID) {
	for _, id := range ids {
		if r := c.Recordings.Get(id); r != nil && c.Running(r) {
			running = append(running, id)
		}
	}
	return running
}
