package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// silence is how long a leader may be quiet before the other members are asked about it.
const silence = 200 * time.Millisecond

var (
	errStrangers    = fault.New(fault.WrongTarget, "no address belongs to the cluster")
	errClientClosed = fault.New(fault.Invalid, "the client is closed")
)

// leader has no address while none is known.
type leader struct {
	transport.Target
	term raftstate.Term
	stay *stay // nil in the zero leader
}

// follows reports whether a leader is worth a try after another has failed.
func (l leader) follows(failed leader) bool { return l.stay != failed.stay || l.term > failed.term }

// directory tracks which site to use, who its members are, and which one leads.
type directory struct {
	dialer  *transport.Dialer
	seeds   []string // never changed
	oneSite bool
	ctx     context.Context
	cancel  context.CancelFunc
	asking  sync.WaitGroup

	learned wait.Broadcast // an address has answered

	mu       sync.Mutex
	family   family
	here     *site // the one in use; it has no cluster before any has answered
	stay     *stay
	found    map[string]catalog.ClusterID   // that last answered at each address, strangers too
	responds map[string]bool                // whether each address answered its last question, if only with a refusal
	shunned  map[catalog.MemberID]time.Time // when each last failed a reader, or ceased to lead
	trying   map[string]questions           // the addresses that have any to answer
	late     map[string]bool                // addresses whose last answer came late, or never
	round    *round
	stale    *time.Timer // nil before the first round
}

func newDirectory(dialer *transport.Dialer, seeds []string, oneSite bool) *directory {
	ctx, cancel := context.WithCancel(context.Background())
	seeds = slices.Clone(seeds)
	nowhere := newSite("", seeds)
	return &directory{
		dialer: dialer, seeds: seeds, oneSite: oneSite, ctx: ctx, cancel: cancel,
		here: nowhere, stay: newStay(nowhere, inCharge),
		found: map[string]catalog.ClusterID{}, trying: map[string]questions{}, shunned: map[catalog.MemberID]time.Time{},
		responds: map[string]bool{}, late: map[string]bool{},
	}
}

func (d *directory) close() {
	d.mu.Lock()
	d.cancel()
	if d.stale != nil {
		d.stale.Stop()
	}
	d.mu.Unlock()
	d.asking.Wait()
}

func (d *directory) current() leader {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.here.leader == "" {
		return leader{stay: d.stay}
	}
	return leader{d.here.target(d.here.leader), d.here.term, d.stay}
}

// successor returns a leader later than failed as soon as any member knows one. After a moment it
// returns the best there is, which may be the same one or none.
func (d *directory) successor(ctx context.Context, failed leader) (leader, error) {
	if known := d.current(); known.follows(failed) {
		return known, nil
	}
	_, err := d.ask(ctx, failed.term)
	if next := d.current(); next.follows(failed) && next.Member != "" {
		d.awaitDirect(ctx, next.Member)
	}
	known := d.current()
	if err == nil && known.Address == "" {
		err = fault.New(fault.Unavailable, "the cluster has no leader")
	}
	return known, err
}

// untilReplaced returns a context that ends when a silent leader turns out to have been replaced, or to be
// out of reach at that address while another works. quiet is how long it has been silent already.
func (d *directory) untilReplaced(ctx context.Context, watched leader, quiet time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(silence-quiet, func() {
		for ctx.Err() == nil {
			next, err := d.successor(ctx, watched)
			if errors.Is(err, errClientClosed) {
				return
			}
			if next.stay != watched.stay && next.stay.cluster != watched.Cluster {
				cancel(fmt.Errorf("cluster %s has taken over from %s", next.stay.cluster, watched.Cluster))
			}
			// A member may name the old leader with the new term for a moment, so the same term counts too.
			if next.term >= watched.term && next.Member != watched.Member && next.Member != "" {
				cancel(fmt.Errorf("%s has taken over from %s", next.Member.Name(), watched.Member.Name()))
			}
			if d.hasWayAround(watched.Target) {
				cancel(fmt.Errorf("%s has stopped answering", watched.Address))
			}
			watched.term = max(watched.term, next.term)
			watched.stay = next.stay
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// An address that has left so many questions unanswered gets further ones only this often. Each needs a connection, and
// a member that is short of CPU would spend what it has on their handshakes.
const (
	manyQuestions = 3
	slowQuestions = 200 * time.Millisecond
)

// questions is those that an address has yet to answer, and when it was last asked.
type questions struct {
	open int
	last time.Time
}

// toAsk lists the addresses worth asking now. One that is unpromising gets one question at a time: if its
// packets vanish, a run of rounds would otherwise pile up sockets. The caller holds mu, and passes each
// outcome to learn.
func (d *directory) toAsk(addresses []string) (targets []transport.Target) {
	for _, address := range addresses {
		asked := d.trying[address]
		isSlow := asked.open >= manyQuestions && time.Since(asked.last) < slowQuestions
		if isSlow || asked.open > 0 && d.unpromising(address) {
			continue
		}
		d.trying[address] = questions{open: asked.open + 1, last: time.Now()}
		targets = append(targets, d.siteAt(address).anyoneAt(address))
	}
	return targets
}

// addresses lists the seeds, and then what the members of every site advertise. The caller holds mu.
func (d *directory) addresses() []string {
	addresses := d.here.routes.addresses()
	for _, s := range d.family.sites {
		addresses = append(addresses, without(s.routes.addresses(), addresses)...)
	}
	return addresses
}

func without(addresses, known []string) []string {
	return slices.DeleteFunc(addresses, func(address string) bool { return slices.Contains(known, address) })
}

// unpromising reports whether the client can do without an address for now. The caller holds mu.
func (d *directory) unpromising(address string) bool {
	routes := d.here.routes
	perhapsElsewhere := d.mayListOthers() && d.isUnaccountedFor(address) && len(routes.working()) > 0
	return routes.unpromising(address) || d.siteAt(address) != d.here || perhapsElsewhere
}

// all lists the members that are known, with those that were named as seeds first, and the stay that they belong to.
func (d *directory) all() ([]transport.Target, *stay) {
	d.mu.Lock()
	defer d.mu.Unlock()
	routes := d.here.routes
	targets := make([]transport.Target, len(routes.members))
	for i, member := range routes.members {
		targets[i] = d.here.target(member.ID)
	}
	rank := func(t transport.Target) int {
		if at := slices.Index(d.seeds, t.Address); at >= 0 && routes.answers[t.Address] == t.Member {
			return at
		}
		return len(d.seeds)
	}
	slices.SortStableFunc(targets, func(a, b transport.Target) int { return rank(a) - rank(b) })
	return targets, d.stay
}

// learn takes in a greeting, and returns it with an error unless it is from the site in use.
func (d *directory) learn(g greeting) greeting {
	d.mu.Lock()
	defer d.mu.Unlock()
	g = d.note(g)
	d.settle()
	return d.checkIsHere(g)
}

// note is the part of learn that does not change sites. The caller holds mu.
func (d *directory) note(g greeting) greeting {
	if asked := d.trying[g.address]; asked.open > 1 {
		d.trying[g.address] = questions{open: asked.open - 1, last: asked.last}
	} else {
		delete(d.trying, g.address)
	}
	// Whoever says only that it is somebody else has yet to say who it is.
	d.responds[g.address] = g.err == nil || isRefusal(g.err) && !errors.Is(g.err, ErrWrongTarget)
	var answered *site
	if g.err == nil && g.hello.Cluster != "" {
		answered, g.err = d.admit(g.address, g.hello)
		if starting := standingIn(g.hello).Family == ""; answered != nil || !starting {
			d.found[g.address] = g.hello.Cluster
		}
	}
	for _, s := range d.family.sites {
		s.routes.fail(g.address)
		if !errors.Is(g.err, ErrLimit) {
			delete(s.alive, g.address)
		}
	}
	if answered == nil {
		return g
	}
	known := d.addresses()
	former := answered.leader
	answered.hear(g.address, g.hello)
	if former != "" && answered.leader != former {
		// It may have been deposed as sick. It would rank first, as a follower, just when readers are looking for one.
		d.shunned[former] = time.Now()
	}
	d.learned.Notify()
	// Each new address is tried, since none is used before it has answered.
	for _, to := range d.toAsk(without(d.addresses(), known)) {
		d.asking.Go(func() { d.learn(d.question(d.ctx, to, nil)) })
	}
	return g
}

// checkIsHere keeps another site's answer from counting as this one's. The caller holds mu.
func (d *directory) checkIsHere(g greeting) greeting {
	if g.err == nil && g.hello.Cluster != "" && g.hello.Cluster != d.here.cluster {
		g.err = fault.New(fault.Unavailable, "%s is in cluster %s, which cannot stand in for cluster %s",
			g.address, g.hello.Cluster, d.here.cluster)
	}
	return g
}
