package bootstrap

import (
	"context"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/transport"
)

// contacts are the other members that the settings name. A member with no cluster also counts those
// that have called for its former self.
func (s *Seat) contacts() []rules.Contact {
	var contacts []rules.Contact
	for _, founder := range s.Peers {
		if founder.Name != s.Self.Name {
			contacts = append(contacts, founder)
		}
	}
	addresses := s.Join
	if s.Self.Cluster() == "" {
		addresses = slices.Concat(addresses, s.former.addresses())
	}
	for _, address := range addresses {
		listed := slices.ContainsFunc(contacts, func(c rules.Contact) bool { return c.Address == address })
		if !listed {
			contacts = append(contacts, rules.Contact{Address: address})
		}
	}
	return contacts
}

// contactTargets leads to the contacts, provided that they are in this member's cluster.
func (s *Seat) contactTargets() (targets []transport.Target) {
	for _, contact := range s.contacts() {
		targets = append(targets, anyMemberOf(s.Self.Cluster(), contact.Address))
	}
	return targets
}

func anyMemberOf(cluster catalog.ClusterID, address string) transport.Target {
	return transport.Target{Address: address, Identity: transport.Identity{Cluster: cluster}}
}

func (s *Seat) greetAllContacts() []rules.Greeting {
	return s.greetContacts(func(rules.Greeting) bool { return false })
}

// greetContacts waits for every answer, unless one is enough. The others are then errors.
func (s *Seat) greetContacts(enough func(rules.Greeting) bool) []rules.Greeting {
	ctx, cancel := context.WithTimeout(s.Self.Life.Context(), peer.Timeout)
	defer cancel()
	contacts := s.contacts()
	answers := make(chan rules.Greeting)
	for _, contact := range contacts {
		go func() {
			hello, err := s.Self.Greet(ctx, transport.Target{Address: contact.Address})
			answers <- rules.Greeting{Contact: contact, Hello: hello, Err: err}
		}()
	}
	var greetings []rules.Greeting
	for range contacts {
		greeting := <-answers
		greetings = append(greetings, greeting)
		if enough(greeting) {
			cancel()
		}
	}
	return greetings
}

// checkAddressedCluster refuses to start a directory of one cluster among the members of another.
func (s *Seat) checkAddressedCluster() error {
	ours := s.Self.Cluster()
	if ours == "" {
		return nil
	}
	greetings := s.greetContacts(func(g rules.Greeting) bool { return g.Hello.Cluster == ours })
	stranger, among := rules.AmongStrangers(ours, greetings)
	if !among {
		return nil
	}
	return fault.New(fault.WrongTarget, "%s belongs to cluster %s, but %s is a member of cluster %s; "+
		"correct the address, or start with an empty directory to join that one",
		s.DataDir, ours, stranger.Contact.Address, stranger.Hello.Cluster)
}

// WarnOfMismatches tells a starting member's operator why the others will not talk to it.
func (s *Seat) WarnOfMismatches() {
	for _, g := range s.greetAllContacts() {
		if access.Mismatch(g.Err) {
			s.Log.Warn().Err(g.Err).Str("peer", g.Contact.Address).
				Msg("this member's credentials and a peer's do not match")
		}
	}
}
