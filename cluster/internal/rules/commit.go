package rules

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Commit returns a leader's next commit position: the end of what a majority of the span's voters holds,
// the leader included. That the leader holds all of it is what lets its word alone settle the span's end
// at the next takeover.
//
// voters has an entry for each voter, the leader too if it is one. Commit reorders it, and allocates nothing.
func Commit(previous, leaderHolds batch.Position, voters []batch.Position) batch.Position {
	agreed := min(leaderHolds, HeldByMajority(voters, len(voters)))
	return max(previous, agreed)
}

// CommitAfterCatalog returns a member's commit position once it has applied a newer state of a recording.
// newSpan says that the recording's last span is not the one in which the member learnt previous.
func CommitAfterCatalog(previous batch.Position, r *catalog.Recording, newSpan bool) batch.Position {
	if newSpan || r.Stopped {
		// A truncation or an accepted loss may have cut below previous, so only the catalog's word counts.
		return r.Settled()
	}
	return max(previous, r.Settled())
}
