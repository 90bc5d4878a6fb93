package consensus

import (
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Term is a Raft term.
type Term uint64

// Server is a member as Raft's configuration knows it.
type Server struct {
	ID      catalog.MemberID `json:"id"`
	Address string           `json:"address"`
	Voter   bool             `json:"voter"`
}

func (s Server) check() error {
	if s.ID == "" || s.Address == "" || strings.Contains(s.Address, "@") {
		return fault.New(fault.Invalid, "member %q at %q needs an id, and an address without \"@\"", s.ID, s.Address)
	}
	return nil
}

// raftAddress includes the id, because Raft refuses an address that is used twice, as a wiped
// member's is, and tells the dialer nothing but the address.
func (s Server) raftAddress() raft.ServerAddress {
	return raft.ServerAddress(string(s.ID) + "@" + s.Address)
}

func serverAt(address raft.ServerAddress) Server {
	at := strings.LastIndexByte(string(address), '@')
	if at < 0 {
		return Server{}
	}
	return Server{ID: catalog.MemberID(address[:at]), Address: string(address[at+1:])}
}

func serversOf(configuration raft.Configuration) []Server {
	var servers []Server
	for _, s := range configuration.Servers {
		server := serverAt(s.Address)
		server.Voter = s.Suffrage == raft.Voter
		servers = append(servers, server)
	}
	return servers
}

func configurationOf(servers []Server) (configuration raft.Configuration) {
	for _, s := range servers {
		server := raft.Server{Suffrage: raft.Nonvoter, ID: raft.ServerID(s.ID), Address: s.raftAddress()}
		if s.Voter {
			server.Suffrage = raft.Voter
		}
		configuration.Servers = append(configuration.Servers, server)
	}
	return configuration
}

// find returns the zero Server if id is not there.
func find(servers []Server, id catalog.MemberID) Server {
	if i := slices.IndexFunc(servers, func(s Server) bool { return s.ID == id }); i >= 0 {
		return servers[i]
	}
	return Server{}
}
