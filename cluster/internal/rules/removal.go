package rules

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// JudgeRemoval answers an operator who asks for a member to leave. It returns the change to begin, or
// nil if that is under way already, or a refusal.
func JudgeRemoval(m Members, leaving catalog.MemberID) (*catalog.Change, error) {
	earlier := m.changeUnderWay()
	switch {
	case earlier == nil:
	case earlier.Remove == leaving:
		return nil, nil
	case earlier.Add != leaving: // removing a newcomer calls its change off
		return nil, m.errChanging(earlier)
	case m.adviseOnKeptSeat(earlier) != "": // the next change would clear that seat away
		return nil, m.errChanging(earlier)
	}
	return m.allow(catalog.Change{Remove: leaving})
}

// JudgeReplacement is JudgeRemoval for an operator who also names the member that takes the seat.
func JudgeReplacement(m Members, leaving catalog.MemberID, heirName string) (*catalog.Change, error) {
	earlier := m.changeUnderWay()
	if earlier != nil && earlier.Remove == leaving {
		return nil, nil
	}
	heir, err := Named(m.Seats, heirName)
	switch {
	case err != nil:
		return nil, fault.New(fault.NotFound,
			"%v; start the new one with \"clusterctl serve --join ADDR --replace %s\"", err, leaving.Name())
	case heir.ID == leaving:
		return nil, fault.New(fault.Invalid,
			"a member cannot replace itself; restart it with an empty data directory instead")
	case earlier == nil: // the heir has its vote already
		return m.allow(catalog.Change{Remove: leaving})
	case earlier.Add != heir.ID || earlier.Remove != "":
		return nil, m.errChanging(earlier)
	}
	return m.allow(catalog.Change{Add: heir.ID, Address: heir.Address, Remove: leaving})
}

func (m Members) errChanging(change *catalog.Change) error {
	wayOn := "wait for it with \"clusterctl status --wait 10m\""
	if advice := m.adviseOnKeptSeat(change); advice != "" {
		wayOn = "that waits for " + anOperator + advice
	}
	return fault.New(fault.Conflict, "another membership change is under way: %s; %s", DescribeChange(change), wayOn)
}

// allow refuses a change that could never finish. One that only has to wait for a copy goes ahead.
func (m Members) allow(change catalog.Change) (*catalog.Change, error) {
	leaving := change.Remove.Name()
	remaining := votersAfter(m.voters(), change)
	up := m.Reports.whichAreUp(remaining)
	if len(remaining) == 0 {
		return nil, fault.New(fault.Conflict,
			"%s is the last voter and has the only copy; join another member first", leaving)
	}
	if !IsMajority(len(up), len(remaining)) {
		return nil, fault.New(fault.Conflict, "without %s only %d of %d voters would be up, which is no majority; "+
			"bring the others back or replace them first", leaving, len(up), len(remaining))
	}
	// While the member is up the others can copy from it, and the change waits until they have.
	if !m.Reports.Up(change.Remove) {
		if id, lacking := m.firstLacking(up); lacking {
			return nil, fault.New(fault.Conflict,
				"%s may have the only copy of recording %d; bring it back, or first give that recording up",
				leaving, id)
		}
	}
	// A replacement is not refused for this. It waits later on, and its newcomer catches up meanwhile.
	if advice := m.adviseOnDetached(change.Remove); advice != "" && change.Add == "" {
		return nil, fault.New(fault.Conflict, "%s first", advice)
	}
	return &change, nil
}

// firstLacking returns a recording of which none of the members is known to have a whole copy.
func (m Members) firstLacking(members []catalog.MemberID) (catalog.RecordingID, bool) {
	for r := range m.Catalog.Recordings.All() {
		holdsIt := func(id catalog.MemberID) bool { return m.Reports.holdsWhole(id, r) }
		incomplete := r.Stopped && !slices.ContainsFunc(members, holdsIt)
		if incomplete || m.Blocked[r.ID] != "" {
			return r.ID, true
		}
	}
	return 0, false
}
