package client

// This file has how the directory moves between the sites of a family.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

var errMoved = fault.New(fault.Unavailable, "the sites have changed their roles")

// stay is a time in which the client uses one site for one duty. Terms and catalog indexes can be compared only
// within a stay, and the streams that were opened in one end with it. It is never changed.
type stay struct {
	cluster  catalog.ClusterID
	standing catalog.Standing // at its beginning
	duty     duty
	life     context.Context
	end      context.CancelFunc
}

func newStay(s *site, duty duty) *stay {
	life, end := context.WithCancel(context.Background())
	return &stay{cluster: s.cluster, standing: s.standing, duty: duty, life: life, end: end}
}

func (s *stay) isOver() bool { return s.life.Err() != nil }

func (d *directory) presentStay() *stay {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stay
}

// settle moves to the best site, if that is another or has another part to play. The caller holds mu.
func (d *directory) settle() {
	duty, promoted := inCharge, false
	if d.mayListOthers() {
		d.here = d.family.best(d.here)
		duty = d.family.dutyOf(d.here)
		promoted = d.stay.standing.Role != "" && d.here.standing.Generation != d.stay.standing.Generation
	}
	if d.here.cluster != d.stay.cluster || duty != d.stay.duty || promoted {
		d.stay.end()
		d.stay = newStay(d.here, duty)
	}
}

// mayListOthers reports whether the addresses lead to another site, or might once all of them answer. The caller
// holds mu.
func (d *directory) mayListOthers() bool {
	if d.oneSite || d.family.id == "" {
		return false
	}
	return len(d.family.sites) > 1 || slices.ContainsFunc(d.seeds, d.isUnaccountedFor)
}

// isUnaccountedFor reports whether nothing is known of where an address leads. The caller holds mu.
func (d *directory) isUnaccountedFor(address string) bool {
	return d.found[address] == "" && !d.here.routes.advertises(address)
}

func (d *directory) hasChoice() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.mayListOthers()
}

// siteAt returns the site that an address is expected to lead to. The caller holds mu.
func (d *directory) siteAt(address string) *site {
	if s := d.family.site(d.found[address]); s != nil {
		return s
	}
	for _, s := range d.family.sites {
		if s.routes.advertises(address) && !d.here.routes.advertises(address) {
			return s
		}
	}
	return d.here
}

// admit returns the site that has answered at an address, or refuses a stranger. Only a listed address can bring in
// a new one. The caller holds mu.
func (d *directory) admit(address string, hello api.Hello) (*site, error) {
	s := d.family.site(hello.Cluster)
	standing := standingIn(hello)
	// A cluster that has not got beyond starting has served nothing, so any that has may take its place.
	isFirst := d.here.cluster == "" || d.family.id == "" && standing.Family != ""
	switch {
	case s != nil || !slices.Contains(d.seeds, address):
	case isFirst:
		s = newSite(hello.Cluster, d.seeds)
		d.here, d.family = s, family{sites: []*site{s}}
	case !d.oneSite && standing.Family != "":
		s = newSite(hello.Cluster, d.seeds)
	}
	if s == nil || !d.family.accept(s, standing) {
		return nil, fault.New(fault.WrongTarget, "%s is in cluster %s, not in %s",
			address, hello.Cluster, d.here.cluster)
	}
	return s, nil
}

// respondent is a member that has answered, and the stay in which it was asked.
type respondent struct {
	transport.Target
	stay *stay
	// leading is the term in which it was taken for the leader. It is zero if any member could answer for itself.
	leading raftstate.Term
}

func (l leader) respondent() respondent {
	return respondent{Target: l.Target, stay: l.stay, leading: l.term}
}

// answeredItself judges by a hello that followed the answer. A member that no longer leads passes a leader's requests
// on, and its own catalog may be older than the one that answered. One that leads in the same term has led throughout.
func (r respondent) answeredItself(hello api.Hello) bool {
	stillLeads := hello.Leader == r.Member && hello.Term <= r.leading
	return r.leading == 0 || stillLeads
}

// review returns what to make of an answer or a refusal, for a client that may have a choice of sites. It is
// ErrUnavailable if the site had no right to the last word.
func (d *directory) review(ctx context.Context, from respondent, answer error) error {
	saysNothing := answer != nil && (transient(answer) || refusedUnread(answer))
	anySiteWillDo := needOf(ctx).least == outOfUse
	if saysNothing || anySiteWillDo || !d.hasChoice() {
		return answer
	}
	if err := d.confirm(ctx, from); err != nil {
		return err
	}
	// A standby cannot tell what was lost from what it has yet to copy.
	mayOnlyLag := from.stay.duty == standIn && (errors.Is(answer, ErrLost) || errors.Is(answer, ErrOutOfRange))
	if mayOnlyLag {
		return fault.New(fault.Unavailable, "%v; it has not copied as much as is asked for", d.explain(from.stay))
	}
	if errors.Is(answer, ErrStandby) {
		return fault.New(fault.Unavailable, "%v", answer)
	}
	return answer
}

// checkChangeCounts doubts a change that a site has taken, if the client has heard of another's promotion meanwhile.
// The old site may not have heard, and what it takes is then no part of the history.
func (d *directory) checkChangeCounts(ctx context.Context, during *stay) error {
	if isAboutOneCluster := needOf(ctx).tied != nil; isAboutOneCluster {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.family.site(during.cluster)
	if s == nil || s.standing.Generation >= d.family.newestGeneration() {
		return nil
	}
	return fault.New(fault.OutcomeUnknown, "cluster %s has taken the request, but another was promoted in its place",
		during.cluster)
}

// confirm checks that a member which has just answered still has the standing for which it was asked. A site that
// has become a standby goes on serving reads, and nothing in them shows that they trail the new primary's.
func (d *directory) confirm(ctx context.Context, member respondent) error {
	if member.stay.duty == standIn {
		d.lookForPrimary(ctx)
	}
	hello, err := d.greetAgain(ctx, member.Target)
	if err != nil {
		return fmt.Errorf("asking %s whether it is the primary: %w", member.Member.Name(), err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	// A relay may have passed this on, so it says nothing of who is at the address.
	_, err = d.admit(member.Address, hello)
	d.settle()
	if err != nil || member.stay.isOver() {
		return errMoved
	}
	if !member.answeredItself(hello) {
		return fault.New(fault.Unavailable, "the leader has changed since %s was asked", member.Member.Name())
	}
	return nil
}

// lookForPrimary asks the leaders of the other sites that have been answering. The rest are not worth waiting for.
func (d *directory) lookForPrimary(ctx context.Context) {
	var asking sync.WaitGroup
	d.mu.Lock()
	for _, s := range d.family.sites {
		if s == d.here || len(s.routes.working()) == 0 {
			continue
		}
		to := s.anyoneAt(s.routes.to(s.leader))
		asking.Go(func() {
			if g := d.question(ctx, to, nil); ctx.Err() == nil {
				d.learn(g)
			}
		})
	}
	d.mu.Unlock()
	asking.Wait()
}
