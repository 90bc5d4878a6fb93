package rules

import (
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	shortestReturnWait = 10 * time.Second
	longestReturnWait  = time.Hour
)

// ReturnWait is how long the preferred member must be well, without a break, before leadership returns to it.
// Losing it once is bad luck. After that the wait triples with each return, since a member may be sick only
// while it leads, and every return then costs the producers two pauses.
func ReturnWait(preferred catalog.Preference) time.Duration {
	wait := shortestReturnWait
	for returns := 1; returns < preferred.Returns && wait < longestReturnWait; returns++ {
		wait *= 3
	}
	return min(wait, longestReturnWait)
}

// ReturnTo returns the voter that leadership should move to once it is well. There is none during a membership
// change or while a recording is fenced, since a new leader would have to begin that work again.
func ReturnTo(c *catalog.Catalog, voters raftstate.Servers) (raftstate.Server, bool) {
	preferred, votes := preferredAmong(voters, c.Preferred)
	if !votes || preferred.ID == c.Epoch.Leader || c.Change != nil || len(Fenced(c)) > 0 {
		return raftstate.Server{}, false
	}
	return preferred, true
}

// Favourite returns the heir that a handover goes to if it is Well. A preferred member that keeps
// losing leadership is an heir like any other.
func Favourite(preferred catalog.Preference, heirs raftstate.Servers) (raftstate.Server, bool) {
	if ReturnWait(preferred) > shortestReturnWait {
		return raftstate.Server{}, false
	}
	return preferredAmong(heirs, preferred)
}

func preferredAmong(members raftstate.Servers, preferred catalog.Preference) (raftstate.Server, bool) {
	for _, member := range slices.Backward(members) { // as in Named, a name means the newer of two
		if preferred.Names(member.ID) {
			return member, true
		}
	}
	return raftstate.Server{}, false
}

// Well reports whether a member is so sound that it should get leadership merely for being preferred. It must
// also reach every voter that the leader does, or the move would cost the cluster a follower.
func Well(report api.Report, leaderMisses []catalog.MemberID) bool {
	for _, voter := range report.Unreached {
		if !slices.Contains(leaderMisses, voter) {
			return false
		}
	}
	return Fit(report) && !Suspect(report.PlaneReport)
}

// JudgePreference refuses to prefer a name that has no seat, or is about to have none. A member that is down
// or still a learner may be preferred, and leads once it can.
func JudgePreference(seats raftstate.Servers, change *catalog.Change, name string) error {
	named, err := Named(seats, name)
	if err != nil {
		return err
	}
	if change != nil && change.Remove == named.ID && change.Add.Name() != name {
		return fault.New(fault.Conflict, "%s; prefer a member that is staying", DescribeChange(change))
	}
	return nil
}

// DescribePreference says who is preferred, and what it waits for if another member leads.
func DescribePreference(c *catalog.Catalog) model.Preference {
	out := model.Preference{Name: c.Preferred.Name}
	if out.Name != "" && !c.Preferred.Names(c.Epoch.Leader) {
		out.WaitSeconds = ReturnWait(c.Preferred).Seconds()
	}
	return out
}
