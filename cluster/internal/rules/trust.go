package rules

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Suspicion is what a member knows of its copy of a recording in which it is not trusted.
type Suspicion struct {
	Recording *catalog.Recording
	// LeaderEnd is where the leader's log ended at the moment when this member attached to the running
	// span. The commit position then would be too low, since the leader may still count an acknowledgement
	// that the member gave before it lost its data.
	//
	// On the leader itself, LeaderEnd is the span's first position, so starting a span makes it trusted.
	// LeaderEnd is catalog.Unbounded until the member has attached in the newest epoch.
	LeaderEnd batch.Position

	Held batch.Position
	// Synced counts only for a stopped recording.
	Synced batch.Position
	// Damaged means that the copy has damage that is not yet repaired, the last of it at LastDamage.
	Damaged    bool
	LastDamage batch.Position
}

// TrustAt is how much a member must hold to have back all that it may have lost.
func TrustAt(r *catalog.Recording, leaderEnd batch.Position) batch.Position {
	if r.Stopped {
		return r.Stop
	}
	return leaderEnd
}

// TrustedAgain reports whether a member's word on the end of a recording counts again.
func TrustedAgain(s Suspicion) bool {
	r := s.Recording
	switch {
	case s.Held < TrustAt(r, s.LeaderEnd):
		return false
	case r.Stopped && s.Synced < r.Stop:
		return false // a copy of a stopped recording must survive a power loss
	case s.Damaged && s.LastDamage >= r.LastSpan().First:
		return false // damage in the last span may hide where that span ends
	}
	return true
}

// TornTail is bad bytes that a member finds after the valid data of a recording as it starts.
type TornTail struct {
	Recording *catalog.Recording
	// Evidence means that a mark file or a clean record says how much the member had acknowledged.
	Evidence bool
	// Rotten means that a batch was written whole and fails its checksum.
	Rotten bool
	// Holed means that sound batches follow the bad bytes.
	Holed bool
}

// TearVerdict is what a torn tail does to a member's standing.
type TearVerdict uint8

const (
	// TearHarmless leaves the standing as it is.
	TearHarmless TearVerdict = iota
	// TearDoubtful makes the member unsure: nothing shows a loss, and nothing rules one out.
	TearDoubtful
	// TearLoses makes the member suspect.
	TearLoses
)

// JudgeTear says whether a torn tail may have held acknowledged messages.
func JudgeTear(tail TornTail) TearVerdict {
	alone := len(tail.Recording.LastSpan().Voters) == 1
	switch {
	case tail.Evidence:
		return TearHarmless // a loss shows instead as valid data that ends short of the evidence
	case tail.Rotten:
		return TearLoses // no interrupted write looks like this
	case tail.Holed && alone:
		// A power loss leaves holes, and so does a bad sector. Only other voters' tails could tell which.
		return TearLoses
	}
	return TearDoubtful
}
