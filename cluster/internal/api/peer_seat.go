package api

import (
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Join is the body for JoinPath and for MovedPath.
type Join struct {
	Member  catalog.MemberID `json:"member"`
	Address string           `json:"address"`
	Replace string           `json:"replace,omitempty"`
	// Seated means that the member believes it has a seat, and does not ask for a new one.
	Seated bool `json:"seated,omitempty"`
	// Reads is the newest format that the member reads. It travels in the query, since a leader that
	// reads only format 1 refuses fields that it does not know.
	Reads catalog.Format `json:"-"`
}

// Memory answers MemoryPath. It is what a member tells one that may have forgotten things.
type Memory struct {
	raftstate.Memory
	Member  catalog.MemberID  `json:"member"`
	Servers raftstate.Servers `json:"servers"`
	// Doubtful means that the member that answers may have forgotten things too.
	Doubtful bool `json:"doubtful,omitempty"`
}
