package rules

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Majority is the least number of voters that is more than half.
func Majority(voters int) int { return voters/2 + 1 }

// IsMajority reports whether so many of the voters are more than half.
func IsMajority(count, voters int) bool { return count >= Majority(voters) }

// MostOf reports whether a majority of the voters meets a condition.
func MostOf(voters []catalog.MemberID, meets func(catalog.MemberID) bool) bool {
	count := 0
	for _, voter := range voters {
		if meets(voter) {
			count++
		}
	}
	return IsMajority(count, len(voters))
}

// Quorum is a leader and the voters of its epoch.
type Quorum struct {
	Leader catalog.MemberID
	Voters []catalog.MemberID // sorted
}

// Holds reports whether the leader and a majority of the voters meet a condition. A majority without
// the leader will not do: at the next takeover, the leader's word alone may settle where a span ends.
func (q Quorum) Holds(meets func(catalog.MemberID) bool) bool {
	return meets(q.Leader) && MostOf(q.Voters, meets)
}

// Reached is how far each member is known to hold one recording.
type Reached map[catalog.MemberID]batch.Position

// HoldsUpTo reports whether the leader and a majority of the voters have reached a position.
func (q Quorum) HoldsUpTo(reached Reached, end batch.Position) bool {
	return q.Holds(func(member catalog.MemberID) bool {
		held, known := reached[member]
		return known && held >= end
	})
}

// HeldUpTo returns the highest position that the leader and a majority of the voters have reached.
func (q Quorum) HeldUpTo(reached Reached) batch.Position {
	ends := make([]batch.Position, len(q.Voters))
	for i, voter := range q.Voters {
		ends[i] = reached[voter]
	}
	return min(reached[q.Leader], HeldByMajority(ends, len(q.Voters)))
}

// HeldByMajority returns the highest position that a majority of the voters has reached, given the
// ends of some of them. It reorders ends.
func HeldByMajority(ends []batch.Position, voters int) batch.Position {
	if !IsMajority(len(ends), voters) {
		return 0
	}
	slices.Sort(ends)
	return ends[len(ends)-Majority(voters)]
}
