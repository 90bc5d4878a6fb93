package cluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	changePoll = 100 * time.Millisecond
	// liveFor is how long a learner must stay live before it votes.
	liveFor = 200 * time.Millisecond
)

// driveMembership carries out the catalog's membership change, one step at a time. Each step
// follows from the catalog and Raft's configuration alone, so any leader can take it up.
func (e *epoch) driveMembership() {
	var liveSince time.Time
	var lastCopy *ownCheck
	for wait := time.Millisecond; e.changeBell.Wait(e.ctx, wait); {
		c := e.plane.Reconciled()
		if wait = 0; c.Change == nil {
			lastCopy = nil
			continue
		}
		if lastCopy == nil && e.leavesOnlyTheLeader(*c.Change) {
			lastCopy = e.checkOwnCopy()
		}
		// This is read before the reports, so that they show whatever damage the check has found.
		checking := lastCopy != nil && !lastCopy.done.Load()
		var detached detachedHolders
		if c.Change.Remove != "" {
			detached = e.gatherDetached(e.ctx)
		}
		found, err := e.gatherReports(e.ctx, c.Index)
		if err != nil {
			return
		}
		// The newcomer's certificate must be on record first, or one that it shares with the old member would be revoked.
		_, enrolled := c.Members[c.Change.Add]
		if !found.current(c.Change.Add, c.Index) || !enrolled && c.Format() >= catalog.Format2 {
			liveSince = time.Time{}
		} else if liveSince.IsZero() {
			liveSince = time.Now()
		}
		var heldUp string
		if id, sole := detached.onlyWith(c.Change.Remove, found); sole {
			heldUp = "an operator, since " + adviseOnDetached(c.Change.Remove, id)
		} else if checking {
			heldUp = e.config.Name + " to check its copy, which will be the only one"
		}
		waiting, err := e.stepChange(c, found, !liveSince.IsZero() && time.Since(liveSince) >= liveFor, heldUp)
		if err != nil {
			waiting = err.Error()
		}
		e.mu.Lock()
		e.waiting = waiting
		e.mu.Unlock()
		if wait = changePoll; waiting == "" {
			wait = time.Millisecond
		}
	}
}

// stepChange takes the next step, or says what it waits for. While heldUp names something, no vote changes.
func (e *epoch) stepChange(c *catalog.Catalog, found reports, newcomerReady bool, heldUp string) (waiting string, err error) {
	e.changing.Lock()
	defer e.changing.Unlock()
	change := *c.Change
	if now := e.store.Applied().Change; now == nil || *now != change {
		return "", nil
	}
	voters := idsOf(e.voters())
	if !slices.Equal(voters, idsOf(e.quorum)) {
		e.end()
		return "", nil
	}
	newcomer, seated := e.server(change.Add)
	if change.Add != "" && !seated {
		return "", e.raft.AddLearner(e.ctx, raftstate.Server{ID: change.Add, Address: change.Address})
	}
	if heldUp != "" {
		return heldUp, nil
	}
	// Until the last step's spans have started, the next takeover still needs the former voters.
	if len(fenced(e.plane.Reconciled())) > 0 {
		return "every active recording to start", nil
	}
	for _, s := range e.raft.Servers() {
		if s.Voter || s.ID == change.Add {
			continue
		}
		// A recording may have stopped, synced on the former voters, since the vote was taken away.
		if waiting = found.majorityHolds(c, voters); waiting != "" && found.up(s.ID) {
			return waiting, nil
		}
		return "", e.raft.Remove(e.ctx, s.ID)
	}

	promoting, demoting := seated && !newcomer.Voter, slices.Contains(voters, change.Remove)
	switch {
	case promoting && !newcomerReady:
		return change.Add.Name() + " to catch up", nil
	// A dead member goes first: with it and the newcomer both voting, one more failure would stop Raft.
	case demoting && (!promoting || !found.up(change.Remove) && found.majorityHolds(c, votersAfter(voters, "", change.Remove)) == ""):
		if waiting = found.majorityHolds(c, votersAfter(voters, "", change.Remove)); waiting != "" {
			return waiting, nil
		}
		if change.Remove == e.id() {
			return "", e.handOverToBest(e.ctx)
		}
		defer e.end()
		return "", e.raft.Demote(e.ctx, change.Remove)
	case promoting:
		if waiting = found.majorityHolds(c, votersAfter(voters, change.Add, "")); waiting != "" {
			return waiting, nil
		}
		defer e.end()
		return "", e.raft.Promote(e.ctx, newcomer)
	}
	if err = e.commit(e.ctx, catalog.Mutation{EndChange: true, Seated: idsOf(e.raft.Servers())}); err == nil {
		e.log.Info().Msg("membership change complete")
	}
	return "", err
}

// majorityHolds is empty if a majority of the voters is up and holds every recording, stopped ones
// too. Otherwise it says what is missing.
func (found reports) majorityHolds(c *catalog.Catalog, voters []catalog.MemberID) (waiting string) {
	up := slices.DeleteFunc(slices.Clone(voters), func(id catalog.MemberID) bool { return !found.up(id) || found[id].out.Index < c.Index })
	majority := rules.Majority(len(voters))
	if len(up) < majority {
		return "a majority of the new voters to be up"
	}
	lacking := map[catalog.RecordingID]int{}
	for _, id := range up {
		for _, h := range found[id].out.Holdings {
			if h.Current && len(h.Damage) == 0 {
				continue
			}
			if lacking[h.Recording]++; len(up)-lacking[h.Recording] < majority {
				return fmt.Sprintf("a majority of the new voters to hold recording %d", h.Recording)
			}
		}
	}
	return ""
}
