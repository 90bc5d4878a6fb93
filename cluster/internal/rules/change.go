package rules

import (
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Action is one step of a membership change.
type Action string

// The steps. A replacement goes through Add, Promote, Demote, Remove and Finish, except that a dead
// member is demoted and removed before the newcomer is promoted.
const (
	Wait     Action = "wait"
	Add      Action = "add"       // a learner, which gets the log and has no vote
	Promote  Action = "promote"   // the learner to a voter
	Demote   Action = "demote"    // the leaving voter to a learner
	Remove   Action = "remove"    // a learner that is not the newcomer
	HandOver Action = "hand over" // since the leader is the one that leaves
	Reopen   Action = "reopen"    // the epoch, since the voters are no longer its own
	Finish   Action = "finish"
)

// Step is what a leader does next about the catalog's membership change.
type Step struct {
	Action Action
	Member raftstate.Server
	// WaitingFor goes with Wait, and completes the words "waiting for".
	WaitingFor string
}

// ChangeProgress is what only the leader that carries a change out knows of it.
type ChangeProgress struct {
	Quorum Quorum
	// NewcomerSteady means that NewcomerCurrent has held for a while.
	NewcomerSteady bool
	// CheckingOwnCopy means that the leader is still reading all of its segments: see LeavesOnlyTheLeader.
	CheckingOwnCopy bool
	// AnyFenced means that an active recording has yet to start in this epoch.
	AnyFenced bool
}

// NextChange returns the next step of the catalog's change, of which there must be one. Each step
// follows from the catalog and Raft's configuration, so any leader can take the change up.
func NextChange(m Members, progress ChangeProgress) Step {
	change := *m.Catalog.Change
	newcomer, seated := m.Seats.Find(change.Add)
	detachedAdvice := m.adviseOnDetached(change.Remove)
	leavingStillServes := m.Reports.Up(change.Remove) && slices.Contains(m.voters(), change.Remove)

	switch {
	case !slices.Equal(m.voters(), progress.Quorum.Voters):
		return Step{Action: Reopen}
	case change.Add != "" && !seated:
		return Step{Action: Add, Member: raftstate.Server{ID: change.Add, Address: change.Address}}
	case detachedAdvice != "" && leavingStillServes:
		return waitForOperator(detachedAdvice)
	case progress.CheckingOwnCopy:
		return waitFor(progress.Quorum.Leader.Name() + " to check its copy, which will be the only one")
	case progress.AnyFenced:
		// Until the last step's spans have started, the next takeover still needs the former voters.
		return waitFor("every active recording to start")
	}

	for _, learner := range m.Seats {
		leftOver := !learner.Voter && learner.ID != change.Add
		keptForItsFiles := learner.ID == change.Remove && detachedAdvice != ""
		if leftOver && !keptForItsFiles {
			return m.removeLearner(learner)
		}
	}
	if step, needed := m.nextVote(change, newcomer, progress); needed {
		return step
	}
	// The newcomer has the leaving member's vote by now, so the cluster is as safe as before. That
	// member keeps its seat, and with it the way back for its files.
	if detachedAdvice != "" && m.Seats.Has(change.Remove) {
		return waitForOperator(detachedAdvice)
	}
	return Step{Action: Finish}
}

func waitFor(what string) Step { return Step{Action: Wait, WaitingFor: what} }

// anOperator begins what a change waits for when time alone will not finish it.
const anOperator = "an operator, since "

func waitForOperator(advice string) Step { return waitFor(anOperator + advice) }

func (m Members) removeLearner(learner raftstate.Server) Step {
	// A recording may have stopped, synced on the former voters, since this one's vote was taken away.
	missing := m.missingFromMajority(m.voters())
	if missing != "" && m.Reports.Up(learner.ID) {
		return waitFor(missing)
	}
	return Step{Action: Remove, Member: learner}
}

// nextVote gives the newcomer its vote or takes the leaving member's, if either is still to do.
func (m Members) nextVote(change catalog.Change, newcomer raftstate.Server, p ChangeProgress) (Step, bool) {
	leaving, _ := m.Seats.Find(change.Remove)
	toPromote := change.Add != "" && !newcomer.Voter
	toDemote := leaving.Voter
	missingIfDemoted := m.missingFromMajority(votersAfter(m.voters(), catalog.Change{Remove: change.Remove}))
	missingIfPromoted := m.missingFromMajority(votersAfter(m.voters(), catalog.Change{Add: change.Add}))
	// A dead member goes first: with it and the newcomer both voting, one more failure would stop Raft.
	deadGoesFirst := toDemote && !m.Reports.Up(leaving.ID) && missingIfDemoted == ""

	switch {
	case !toPromote && !toDemote:
		return Step{}, false
	case toPromote && !p.NewcomerSteady:
		return waitFor(change.Add.Name() + " to catch up"), true
	case toPromote && !deadGoesFirst && missingIfPromoted != "":
		return waitFor(missingIfPromoted), true
	case toPromote && !deadGoesFirst:
		return Step{Action: Promote, Member: newcomer}, true
	case missingIfDemoted != "":
		return waitFor(missingIfDemoted), true
	case leaving.ID == p.Quorum.Leader:
		return Step{Action: HandOver}, true
	}
	return Step{Action: Demote, Member: leaving}, true
}

// missingFromMajority is empty if a majority of the voters is up and holds every recording, stopped
// ones too. Otherwise it says what is missing.
func (m Members) missingFromMajority(voters []catalog.MemberID) string {
	var up []catalog.MemberID
	for _, id := range voters {
		// An older report would say nothing of the newest recordings.
		if m.Reports.Up(id) && m.Reports[id].Index >= m.Catalog.Index {
			up = append(up, id)
		}
	}
	if !IsMajority(len(up), len(voters)) {
		return "a majority of the new voters to be up"
	}
	// A member that lacks too many recordings to list them counts for none.
	up = slices.DeleteFunc(up, func(id catalog.MemberID) bool { return m.Reports[id].Unlisted > 0 })
	if !IsMajority(len(up), len(voters)) {
		return "a majority of the new voters to catch up"
	}
	lacking := map[catalog.RecordingID]int{}
	for _, id := range up {
		for _, h := range m.Reports[id].Holdings {
			if h.Current && !h.Damaged() {
				continue
			}
			lacking[h.Recording]++
			if !IsMajority(len(up)-lacking[h.Recording], len(voters)) {
				return fmt.Sprintf("a majority of the new voters to hold recording %d", h.Recording)
			}
		}
	}
	return ""
}

// NewcomerCurrent reports whether the change's newcomer holds every recording and follows the leader.
// Its certificate must be on record too, or one that it shares with the old member would be revoked.
func NewcomerCurrent(c *catalog.Catalog, found Reports) bool {
	report, up := found[c.Change.Add]
	_, enrolled := c.Members[c.Change.Add]
	onRecord := enrolled || c.Format() == catalog.Format1
	return up && onRecord && report.Index >= c.Index && report.Current()
}

// LeavesOnlyTheLeader reports whether a change makes the leader's copy the only one. The leader then
// reads all of it first, since damage that nobody knows of shows in no report.
func LeavesOnlyTheLeader(quorum Quorum, change catalog.Change) bool {
	remaining := votersAfter(quorum.Voters, change)
	return len(quorum.Voters) > 1 && slices.Equal(remaining, []catalog.MemberID{quorum.Leader})
}
