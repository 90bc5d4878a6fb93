package client

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// routes says at which address to reach each member. What a member advertises is where the other members
// reach it, which need not work from behind a load balancer, a port forward or NAT.
type routes struct {
	seeds   []string
	members raftstate.Servers
	// answers holds each address that has ever worked, and who was there when it was last tried, if anyone.
	answers map[string]catalog.MemberID
}

// addresses lists the seeds, and then what the members advertise.
func (r routes) addresses() []string {
	addresses := slices.Clone(r.seeds)
	for _, member := range r.members {
		if !slices.Contains(addresses, member.Address) {
			addresses = append(addresses, member.Address)
		}
	}
	return addresses
}

// working lists those of addresses that have answered.
func (r routes) working() []string {
	return slices.DeleteFunc(r.addresses(), func(address string) bool { return r.answers[address] == "" })
}

// unpromising reports whether an address is only advertised, while another is known to work.
func (r routes) unpromising(address string) bool {
	return r.answers[address] == "" && r.advertises(address) && len(r.working()) > 0
}

// to returns the best address for a member: one at which it answers, or else one at which another does, which
// relays. While nothing answers, what has worked before still beats what was only advertised.
func (r routes) to(id catalog.MemberID) string {
	working := r.working()
	for _, address := range working {
		if r.answers[address] == id {
			return address
		}
	}
	if len(working) > 0 {
		return working[0]
	}
	member, _ := r.members.Find(id)
	for _, address := range append([]string{member.Address}, r.seeds...) {
		if _, hasWorked := r.answers[address]; hasWorked {
			return address
		}
	}
	return member.Address
}

// fail notes that an address does not lead to the cluster now.
func (r routes) fail(address string) {
	if _, hasWorked := r.answers[address]; hasWorked {
		r.answers[address] = ""
	}
}

func (r routes) advertises(address string) bool {
	return slices.ContainsFunc(r.members, func(m raftstate.Server) bool { return m.Address == address })
}
