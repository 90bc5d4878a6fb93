package api

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// AsOf is part of a call that a member answers only once its files reflect a catalog entry.
type AsOf struct {
	Index catalog.Index `json:"index"`
}

// Ping is the body for PingPath.
type Ping struct {
	// Probe asks the member to try this server's port too.
	Probe *raftstate.Server `json:"probe,omitempty"`
	// From is the caller. It goes in the query, since members of format 1 refuse unknown fields.
	From catalog.MemberID `json:"-"`
}

// Pong answers it.
type Pong struct {
	raftstate.State
	// Gone means that the probed port is closed, or belongs to somebody else.
	Gone bool `json:"gone,omitempty"`
	// Complains means that the member wants another leader than this term's, which is sick or silent.
	Complains bool `json:"complains,omitempty"`
	// CanVote means that it complains and has just made a trial write, so that it could store a later term.
	CanVote bool `json:"can_vote,omitempty"`
	// Stands means that it has begun an election, and is storing the next term.
	Stands bool `json:"stands,omitempty"`
	// Sick means that another member would make a better leader.
	Sick     bool         `json:"sick,omitempty"`
	Stopping bool         `json:"stopping,omitempty"`
	Clock    ClockReading `json:"clock"`
}

// ClockReading is a voter's answer to the question of the time.
type ClockReading struct {
	// Wall is its own clock. It is zero from a release that does not tell, which is taken to agree.
	Wall batch.Time `json:"wall,omitempty"`
	// Agreed is the time that it has worked out, or zero if it has none.
	Agreed batch.Time `json:"agreed,omitempty"`
}

// CopyUpTo is the body for CopyUpToPath. The answer is how far the member has got with each want.
type CopyUpTo struct {
	AsOf
	Wants []Want `json:"wants"`
}

// Want is a leader's request that a member copy a recording up to End.
type Want struct {
	Recording catalog.RecordingID `json:"recording"`
	End       batch.Position      `json:"end"`
	// Synced asks for a sync too, whatever the recording's sync level.
	Synced bool `json:"synced,omitempty"`
	// Holders are the members that have something to copy from.
	Holders []catalog.MemberID `json:"holders,omitempty"`
}
