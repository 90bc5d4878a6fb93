package rules

import (
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Heirs returns the voters to whom a leader may hand over: all the others that are staying.
func Heirs(voters raftstate.Servers, leader catalog.MemberID, change *catalog.Change) raftstate.Servers {
	heirs := voters.Without(leader)
	if change != nil {
		heirs = heirs.Without(change.Remove)
	}
	return heirs
}

// Fit reports whether nothing speaks against a member as the next leader.
func Fit(report api.Report) bool {
	return !report.Stopping && !report.DiskFull && report.SlowDisk == "" && report.Current()
}

// Successor picks, from the heirs' reports, the one to hand leadership to. It must not be stopping, and must
// have room. The best is one that is current, which means that it holds every recording and follows the
// live ones. Failing that, it is the one that holds the most bytes.
func Successor(heirs Reports) (best catalog.MemberID, current bool) {
	for _, id := range slices.Sorted(maps.Keys(heirs)) {
		report := heirs[id]
		switch {
		case report.Stopping || report.DiskFull || report.SlowDisk != "":
		case Fit(report):
			return id, true
		case best == "" || report.Bytes > heirs[best].Bytes:
			best = id
		}
	}
	return best, false
}

// Candidate returns the voter that stands for election at once, without waiting for a timeout, or
// nobody. That takes a majority that is in no later term than the leader, and finds its port closed or has a
// complaint. Each of them works out the same candidate, so the vote is not split: the one with
// the best log, and among equals one that is not sick.
func Candidate(voters int, term raftstate.Term, pongs map[catalog.MemberID]api.Pong) (best catalog.MemberID) {
	witnesses := 0
	for _, id := range slices.Sorted(maps.Keys(pongs)) {
		pong := pongs[id]
		if pong.Term > term || pong.Term == term && pong.Stands {
			return "" // an election is under way
		}
		// One in an earlier term is never the candidate. It counts if the leader cannot even reach it, but not if
		// its disk is what keeps it from storing the new term.
		if pong.Term < term && pong.CanVote {
			witnesses++
		}
		if isWitness := pong.Term == term && (pong.Gone || pong.Complains); !isWitness {
			continue
		}
		witnesses++
		if best == "" || betterCandidate(pong, pongs[best]) {
			best = id
		}
	}
	if !IsMajority(witnesses, voters) {
		return ""
	}
	return best
}

// Unanimous reports whether every voter that has answered has a complaint against the leader.
func Unanimous(pongs map[catalog.MemberID]api.Pong) bool {
	for _, pong := range pongs {
		if !pong.Complains {
			return false
		}
	}
	return true
}

func betterCandidate(one, other api.Pong) bool {
	switch {
	case one.Memory().Log != other.Memory().Log:
		return other.Memory().Log.Before(one.Memory().Log)
	case one.Sick != other.Sick:
		return other.Sick
	}
	// One that knows no leader is asking for pre-votes, which those who do know one refuse.
	return one.Leader.ID != "" && other.Leader.ID == ""
}

// ConfirmedLeader returns the member whose report says that it leads, if a majority of the voters is
// in its term. A deposed leader may not know of it yet.
func ConfirmedLeader(seats raftstate.Servers, found Reports) catalog.MemberID {
	voters := seats.Voters().IDs()
	for id, claimant := range found {
		inItsTerm := func(voter catalog.MemberID) bool { return found.Up(voter) && found[voter].Term == claimant.Term }
		if claimant.Epoch != 0 && MostOf(voters, inItsTerm) {
			return id
		}
	}
	return ""
}

// Sources orders the other members as sources of history: followers first, then those that are new
// or on their way out, and last the leader, which has the most to do.
func Sources(others raftstate.Servers, leader catalog.MemberID, change *catalog.Change) raftstate.Servers {
	var followers, passing, leading raftstate.Servers
	for _, s := range others {
		leaving := change != nil && change.Remove == s.ID
		switch {
		case s.ID == leader:
			leading = append(leading, s)
		case !s.Voter || leaving:
			passing = append(passing, s)
		default:
			followers = append(followers, s)
		}
	}
	return slices.Concat(followers, passing, leading)
}
