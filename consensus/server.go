package consensus

import (
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

func checkServer(s raftstate.Server) error {
	if s.ID == "" || s.Address == "" || strings.Contains(s.Address, "@") {
		return fault.New(fault.Invalid, "member %q at %q needs an id, and an address without \"@\"", s.ID, s.Address)
	}
	return nil
}

// raftAddress includes the id, because Raft refuses an address that is used twice, as a wiped
// member's is, and tells the dialer nothing but the address.
func raftAddress(s raftstate.Server) raft.ServerAddress {
	return raft.ServerAddress(string(s.ID) + "@" + s.Address)
}

func serverAt(address raft.ServerAddress) raftstate.Server {
	at := strings.LastIndexByte(string(address), '@')
	if at < 0 {
		return raftstate.Server{}
	}
	return raftstate.Server{ID: catalog.MemberID(address[:at]), Address: string(address[at+1:])}
}

func serversOf(configuration raft.Configuration) raftstate.Servers {
	var servers raftstate.Servers
	for _, s := range configuration.Servers {
		server := serverAt(s.Address)
		server.Voter = s.Suffrage == raft.Voter
		servers = append(servers, server)
	}
	return servers
}

func configurationOf(servers raftstate.Servers) (configuration raft.Configuration) {
	for _, s := range servers {
		server := raft.Server{Suffrage: raft.Nonvoter, ID: raft.ServerID(s.ID), Address: raftAddress(s)}
		if s.Voter {
			server.Suffrage = raft.Voter
		}
		configuration.Servers = append(configuration.Servers, server)
	}
	return configuration
}

// find returns the zero Server if id is not there.
func find(servers raftstate.Servers, id catalog.MemberID) raftstate.Server {
	if i := slices.IndexFunc(servers, func(s raftstate.Server) bool { return s.ID == id }); i >= 0 {
		return servers[i]
	}
	return raftstate.Server{}
}
