package client

import (
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// strangerLimit is how long a new client waits for an address that the cluster does not list as a
// member's. If two clusters are in the list, that is where the other one is.
const strangerLimit = 500 * time.Millisecond

// firstRound holds the answers back until the client has chosen its cluster. Taking the quickest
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

// chooseCluster ties the client to the cluster that its addresses lead to, and returns the answers
// that it has waited for. It refuses addresses that lead to two.
func (d *directory) chooseCluster(f *firstRound) (heard []greeting, err error) {
	defer close(f.chosen)
	var first greeting
	var forMembers, forStrangers <-chan time.Time
	graceOver := false
	unlisted := func(address string) bool {
		return !slices.ContainsFunc(first.hello.Members, func(m raftstate.Server) bool { return m.Address == address })
	}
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
			switch {
			case g.hello.Cluster == "":
			case first.hello.Cluster == "":
				first = g
				forMembers = time.After(roundGrace)
				forStrangers = time.After(strangerLimit)
			case g.hello.Cluster != first.hello.Cluster:
				return nil, fault.New(fault.Invalid,
					"the addresses lead to two clusters: %s is in %s, and %s is in %s; "+
						"stop the one that should not run, or list the members of only one",
					first.address, first.hello.Cluster, g.address, g.hello.Cluster)
			}
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cluster = first.hello.Cluster
	return heard, nil
}

// checkOurs refuses an answer from another cluster that comes after the choice.
func (d *directory) checkOurs(g greeting) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if g.hello.Cluster != "" && g.hello.Cluster != d.cluster {
		return fault.New(fault.WrongTarget, "%s is in cluster %s, not in %s", g.address, g.hello.Cluster, d.cluster)
	}
	return nil
}
