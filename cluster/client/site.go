package client

import (
	"cmp"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// site is what a client knows of one cluster. Members and terms mean nothing at any other.
type site struct {
	cluster catalog.ClusterID
	// standing is the latest that any of its members has told. It is zero while all that have answered are starting.
	standing catalog.Standing
	routes   routes
	terms    map[catalog.MemberID]raftstate.Term // that each member last gave with a leader
	leader   catalog.MemberID
	term     raftstate.Term
	// alive has the addresses that answered their last question, if only to say that the member is too busy.
	alive map[string]bool
	// source is the addresses of the cluster that it copies or has given way to. It is only for error messages.
	source        []string
	sourceAskedIn *stay
}

func newSite(cluster catalog.ClusterID, seeds []string) *site {
	return &site{
		cluster: cluster,
		routes:  routes{seeds: seeds, answers: map[string]catalog.MemberID{}},
		terms:   map[catalog.MemberID]raftstate.Term{},
		alive:   map[string]bool{},
	}
}

// hear takes in the hello of a member that has answered at an address.
func (s *site) hear(address string, hello api.Hello) {
	s.routes.answers[address] = hello.Member
	s.alive[address] = true
	if hello.Leader != "" {
		// A member's term goes back only when the whole cluster does, as to a backup. The leader that
		// is known then belongs to the lost history, however high its term.
		if hello.Term < s.terms[hello.Member] {
			s.leader, s.term = "", 0
			clear(s.terms)
		}
		s.terms[hello.Member] = hello.Term
	}
	newest := hello.Leader != "" && hello.Term >= s.term
	if len(hello.Members) > 0 && (newest || len(s.routes.members) == 0) {
		s.routes.members = hello.Members
	}
	if newest {
		s.leader, s.term = hello.Leader, hello.Term
	}
}

// target says how to reach a member.
func (s *site) target(id catalog.MemberID) transport.Target {
	return transport.Target{Address: s.routes.to(id), Identity: transport.Identity{Cluster: s.cluster, Member: id}}
}

// anyoneAt is a target for whichever of the site's members is at an address.
func (s *site) anyoneAt(address string) transport.Target {
	return transport.Target{Address: address, Identity: transport.Identity{Cluster: s.cluster}}
}

// standingIn returns what a hello says of its site, which is nothing if the member is starting.
func standingIn(hello api.Hello) catalog.Standing {
	knowsOfSites := hello.MaxFormat != 0
	if hello.Site == (catalog.Standing{}) && knowsOfSites {
		return catalog.Standing{}
	}
	return hello.Site.Of(hello.Cluster)
}

// laterStanding picks the newer of two that one site has had. A follower may still tell the older one.
func laterStanding(cluster catalog.ClusterID, a, b catalog.Standing) catalog.Standing {
	if a.Family != b.Family { // generations count only within one
		if familyRank(cluster, a) > familyRank(cluster, b) {
			return a
		}
		return b
	}
	// A site becomes the primary only as a generation begins, and within one it can only step back.
	inOrder := []SiteRole{"", SitePrimary, SiteFenced, SiteStandby}
	byRole := cmp.Compare(slices.Index(inOrder, a.Role), slices.Index(inOrder, b.Role))
	if cmp.Or(cmp.Compare(a.Generation, b.Generation), byRole) >= 0 {
		return a
	}
	return b
}

// familyRank orders the families that a cluster passes through: none while it starts, the one named after it, its
// source's, and the one that it founds when it is stopped as a standby.
func familyRank(cluster catalog.ClusterID, s catalog.Standing) int {
	isFounder := s.Role == SitePrimary && s.Generation == 0
	switch {
	case s.Family == "":
		return 0
	case s.Family == cluster:
		return 1
	case !isFounder:
		return 2
	}
	return 3
}
