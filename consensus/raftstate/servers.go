package raftstate

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Server is a member as Raft's configuration knows it.
type Server struct {
	ID      catalog.MemberID `json:"id"`
	Address string           `json:"address"`
	Voter   bool             `json:"voter"`
}

// Servers is a Raft configuration, or a part of one, in the order in which its members were added.
// No method changes the list that it is called on.
type Servers []Server

// Find returns the server with an id.
func (all Servers) Find(id catalog.MemberID) (Server, bool) {
	for _, s := range all {
		if s.ID == id {
			return s, true
		}
	}
	return Server{}, false
}

// Has reports whether a member is among the servers.
func (all Servers) Has(id catalog.MemberID) bool {
	_, found := all.Find(id)
	return found
}

// Where returns the servers that meet a condition.
func (all Servers) Where(meets func(Server) bool) Servers {
	return slices.DeleteFunc(slices.Clone(all), func(s Server) bool { return !meets(s) })
}

// Voters leaves out the learners.
func (all Servers) Voters() Servers {
	return all.Where(func(s Server) bool { return s.Voter })
}

// Without leaves out one member.
func (all Servers) Without(id catalog.MemberID) Servers {
	return all.Where(func(s Server) bool { return s.ID != id })
}

// IDs returns the members' ids, sorted.
func (all Servers) IDs() []catalog.MemberID {
	ids := make([]catalog.MemberID, len(all))
	for i, s := range all {
		ids[i] = s.ID
	}
	slices.Sort(ids)
	return ids
}
