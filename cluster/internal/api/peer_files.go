package api

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Stage is the body for StagePath. It asks a member to get segments ready for an attach, for one turn.
type Stage struct {
	AsOf
	Recording catalog.RecordingID `json:"recording"`
	// To is the position to get down to. Without it the member only says what it has.
	To *batch.Position `json:"to,omitempty"`
	// Holder has staged the segments that begin at Held.
	Holder  catalog.MemberID `json:"holder,omitempty"`
	Held    []batch.Position `json:"held,omitempty"`
	Discard bool             `json:"discard,omitempty"`
}

// Staged answers it.
type Staged struct {
	// Staged is the first positions of the segments that are checked and ready, newest first.
	Staged []batch.Position `json:"staged,omitempty"`
	// Reached is how far down those go, and Lowest how far down the member has any file.
	Reached batch.Position `json:"reached"`
	Lowest  batch.Position `json:"lowest"`
	Problem *fault.Error   `json:"problem,omitempty"`
}

// PrepareMove is the body for PrepareMovePath. It asks a member to have stopped recordings whole,
// synced and indexed.
type PrepareMove struct {
	AsOf
	Recordings []catalog.RecordingID `json:"recordings"`
}

// Detached answers DetachedPath with the first positions of one member's detached segments.
type Detached map[catalog.RecordingID][]batch.Position

// AskDigest is the body for DigestPath.
type AskDigest struct {
	AsOf
	Stretch
}

// Digest answers it.
type Digest struct {
	// Sum is the SHA-256 of the batches' headers, each of which covers its checked body.
	Sum      string           `json:"sum"`
	Bytes    int64            `json:"bytes"`
	Repaired []batch.Position `json:"repaired,omitempty"`
}

// AskDigests is the body for DigestsPath, whose answer is a Digested for each of the first so many stretches.
type AskDigests struct {
	AsOf
	Stretches []Stretch `json:"stretches"`
}

// Digested is a digest, or why there is none.
type Digested struct {
	Digest
	Problem *fault.Error `json:"problem,omitempty"`
}

// FindStored is the body for StoredPath, which says where a producer's numbers from From up to Until lie.
type FindStored struct {
	Recording catalog.RecordingID `json:"recording"`
	Producer  string              `json:"producer"`
	From      batch.Sequence      `json:"from"`
	Until     batch.Sequence      `json:"until"`
}

// Run is Count positions in a row.
type Run struct {
	First batch.Position `json:"first"`
	Count uint64         `json:"count"`
}
