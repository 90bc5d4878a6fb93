package epoch

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	// preferredPoll is how often a leader asks the preferred member how it is.
	preferredPoll = 250 * time.Millisecond
	// favouriteGrace is how long a handover waits for that member's answer. Producers may be waiting too.
	favouriteGrace = 100 * time.Millisecond
)

// ReturnToPreferred is a leader's duty. It hands over to the preferred member once that has been well for
// rules.ReturnWait. With nobody to return to, it wakes only when the catalog changes.
func (e *Epoch) ReturnToPreferred() {
	for !e.Ended() {
		var to raftstate.Server
		err := e.plane.Changed.Await(e.ctx, func() (wanted bool) {
			to, wanted = rules.ReturnTo(e.plane.Reconciled(), e.Voters)
			return wanted
		})
		if err != nil || !e.staysWell(to) {
			continue
		}
		if err := e.returnTo(to); err != nil && !e.self.Life.Ended() {
			e.log.Warn().Err(err).Str("to", to.ID.Name()).Msg("could not return leadership to the preferred member")
		}
	}
}

// staysWell watches the preferred member until its wait is over. It gives up at the first break, and as soon as
// leadership should no longer move there.
func (e *Epoch) staysWell(preferred raftstate.Server) bool {
	var wellSince time.Time
	for wait.Sleep(e.ctx, preferredPoll) {
		if !e.isWell(e.ctx, preferred, peer.Timeout) {
			return false
		}
		c := e.plane.Reconciled()
		if to, _ := rules.ReturnTo(c, e.Voters); to != preferred || e.self.Stopping() {
			return false
		}
		if wellSince.IsZero() {
			wellSince = time.Now()
		}
		if time.Since(wellSince) >= rules.ReturnWait(c.Preferred) {
			return true
		}
	}
	return false
}

// isWell lets the member settle first, or every recording that starts or stops would count as a break.
func (e *Epoch) isWell(ctx context.Context, member raftstate.Server, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	entry := e.plane.Reconciled().Index
	report, err := e.calls.Report.Ask(ctx, member, api.AskReport{Settle: entry})
	return err == nil && report.Index >= entry && rules.Well(report, e.owner.Unreached())
}

// returnTo counts the try before it makes it, since a handover that fails pauses the producers too.
func (e *Epoch) returnTo(preferred raftstate.Server) error {
	if err := e.Commit(e.ctx, catalog.Mutation{ReturnLeader: preferred.ID.Name()}); err != nil {
		return err
	}
	return e.HandOver(e.ctx, preferred)
}
