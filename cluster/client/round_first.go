package client

import (
	"cmp"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/transport"
)

// strangerLimit is how long a new client waits for an address that no cluster lists as a member's. If
// another cluster is in the list, that is where it is.
const strangerLimit = 500 * time.Millisecond

// firstRound holds the answers back until the client has chosen its site. Taking the quickest
// would send one order to one cluster and the next to another.
type firstRound struct {
	silent  []string // the addresses that have not answered
	answers chan greeting
	chosen  chan struct{}
}

func newFirstRound(targets []transport.Target) *firstRound {
	f := &firstRound{answers: make(chan greeting), chosen: make(chan struct{})}
	for _, to := range targets {
		f.silent = append(f.silent, to.Address)
	}
	return f
}

// offer reports false for an answer that comes after the choice.
func (f *firstRound) offer(g greeting) (taken bool) {
	select {
	case f.answers <- g:
		return true
	case <-f.chosen:
		return false
	}
}

// gather returns the answers that are worth waiting for.
func (f *firstRound) gather() (heard []greeting) {
	var clusters []catalog.ClusterID
	var advertised []string
	var forMembers, forStrangers <-chan time.Time
	graceOver := false
	unlisted := func(address string) bool { return !slices.Contains(advertised, address) }
	for len(f.silent) > 0 && (!graceOver || slices.ContainsFunc(f.silent, unlisted)) {
		select {
		case <-forMembers:
			graceOver = true
		case <-forStrangers:
			f.silent = nil
		case g := <-f.answers:
			at := slices.Index(f.silent, g.address)
			heard = append(heard, g)
			f.silent = slices.Delete(f.silent, at, at+1)
			if g.hello.Cluster == "" {
				continue
			}
			for _, member := range g.hello.Members {
				advertised = append(advertised, member.Address)
			}
			// Each site gets its own grace, since the quickest of its members may not have heard of a promotion.
			if !slices.Contains(clusters, g.hello.Cluster) {
				clusters = append(clusters, g.hello.Cluster)
				forMembers, graceOver = time.After(roundGrace), false
			}
			if forStrangers == nil {
				forStrangers = time.After(strangerLimit)
			}
		}
	}
	return heard
}

// chooseFamily ties the client to the sites that its addresses lead to. It returns the answers that it has waited
// for, as learn would, and the stay that they lead to.
func (d *directory) chooseFamily(f *firstRound) ([]greeting, *stay, error) {
	defer close(f.chosen)
	heard := f.gather()
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.trying)
	spokesmen, err := sitesAmong(heard, d.oneSite)
	if err != nil {
		return nil, nil, err
	}
	for _, g := range spokesmen {
		if _, err := d.admit(g.address, g.hello); err != nil {
			return nil, nil, err
		}
	}
	for i := range heard {
		heard[i] = d.note(heard[i])
	}
	d.settle()
	for i := range heard {
		heard[i] = d.checkIsHere(heard[i])
	}
	return heard, d.stay, nil
}

// sitesAmong returns the greeting with the latest standing from each cluster, highest generation first. It refuses
// clusters that are not partners.
func sitesAmong(heard []greeting, oneSite bool) ([]greeting, error) {
	var sites []greeting
	for _, g := range heard {
		at := slices.IndexFunc(sites, func(s greeting) bool { return s.hello.Cluster == g.hello.Cluster })
		switch {
		case g.hello.Cluster == "":
		case at < 0:
			sites = append(sites, g)
		case tellsNews(g.hello, standingIn(sites[at].hello)):
			sites[at] = g
		}
	}
	// A cluster whose members are all starting cannot say whose partner it is. It counts as down until it can.
	if len(sites) > 1 && !oneSite {
		sites = slices.DeleteFunc(sites, func(g greeting) bool { return standingIn(g.hello).Family == "" })
		if len(sites) == 0 {
			return nil, fault.New(fault.Unavailable, "the members are starting")
		}
	}
	for i, one := range sites {
		for _, other := range sites[:i] {
			if oneSite || !arePartners(standingIn(one.hello), standingIn(other.hello)) {
				return nil, fault.New(fault.Invalid,
					"the addresses lead to two clusters: %s is in %s, and %s is in %s; "+
						"stop the one that should not run, or list the members of only one",
					other.address, other.hello.Cluster, one.address, one.hello.Cluster)
			}
		}
	}
	slices.SortStableFunc(sites, func(a, b greeting) int {
		return cmp.Compare(b.hello.Site.Generation, a.hello.Site.Generation)
	})
	return sites, nil
}

// tellsNews reports whether a hello has a later standing than the known one of its site.
func tellsNews(hello api.Hello, known catalog.Standing) bool {
	return laterStanding(hello.Cluster, known, standingIn(hello)) != known
}
