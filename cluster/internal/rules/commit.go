package rules

import (
	"time"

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

// Vouching is what a leader knows when it is about to append.
type Vouching struct {
	Voters      int
	LeaderVotes bool
	Attached    int  // voters other than the leader that are on the live stream
	Watched     bool // a reader waits on one of them
	SyncLevel   catalog.SyncLevel
	OldestWait  time.Duration // of the batches that are not yet committed
}

// MayVouch reports whether a leader lets a follower count batches as committed once that follower holds them.
//
// The leader cannot say where the recording ends until it knows what became of those batches. So it vouches only
// while commits come quickly, and every voter is there to settle the matter if that follower falls silent.
func MayVouch(in Vouching) bool {
	const timely = 250 * time.Millisecond
	pairIsMajority := in.LeaderVotes && IsMajority(2, in.Voters)
	heldOnceWritten := in.SyncLevel == catalog.SyncNone
	allIsWell := in.Attached == in.Voters-1 && in.OldestWait < timely
	return in.Watched && pairIsMajority && heldOnceWritten && allIsWell
}
