package rules

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// MaxVoters bounds a cluster. Beyond it each commit costs more and buys nothing.
const MaxVoters = 7

// Members is what a leader knows when it decides on a change of membership.
type Members struct {
	Catalog *catalog.Catalog
	Seats   raftstate.Servers
	Reports Reports
	// Blocked has the recordings that wait for a trusted member or an operator.
	Blocked map[catalog.RecordingID]string
	// Detached is who has which detached segments.
	Detached DetachedFiles
}

func (m Members) voters() []catalog.MemberID { return m.Seats.Voters().IDs() }

// changeUnderWay returns the catalog's change, unless that is a removal which has yet to begin and no
// longer could, because members that it counted on have died. The change that repairs the cluster may
// then take its place.
func (m Members) changeUnderWay() *catalog.Change {
	change := m.Catalog.Change
	if change == nil {
		return nil
	}
	removalNotBegun := change.Add == "" && slices.Contains(m.voters(), change.Remove)
	if removalNotBegun && !MostOf(votersAfter(m.voters(), *change), m.Reports.Up) {
		return nil
	}
	return change
}

// votersAfter returns who will vote once a change is complete.
func votersAfter(voters []catalog.MemberID, change catalog.Change) []catalog.MemberID {
	voters = slices.DeleteFunc(slices.Clone(voters), func(id catalog.MemberID) bool {
		return id == change.Remove || id == change.Add
	})
	if change.Add != "" {
		voters = append(voters, change.Add)
	}
	return voters
}

// DescribeChange puts a change into a clause, such as "n4 is replacing n3".
func DescribeChange(change *catalog.Change) string {
	newcomer, leaving := change.Add.Name(), change.Remove.Name()
	switch {
	case change.Add == "":
		return leaving + " is being removed"
	case change.Remove == "":
		return newcomer + " is joining"
	case newcomer == leaving:
		return newcomer + " is rejoining as a new member"
	}
	return newcomer + " is replacing " + leaving
}
