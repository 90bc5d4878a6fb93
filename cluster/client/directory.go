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
	"github.com/tapedeck/tapedeck/cluster/internal/api"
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

type leader struct {
	transport.Target
	term raftstate.Term
}

// directory tracks who the members are and which one leads.
type directory struct {
	dialer *transport.Dialer
	seeds  []string // never changed
	ctx    context.Context
	cancel context.CancelFunc
	asking sync.WaitGroup

	learned wait.Broadcast // an address has answered

	mu      sync.Mutex
	cluster catalog.ClusterID
	routes  routes
	trying  map[string]bool                     // the unpromising addresses that have a question to answer
	shunned map[catalog.MemberID]time.Time      // when each last failed a reader
	terms   map[catalog.MemberID]raftstate.Term // that each member last gave with a leader
	leader  leader                              // without an address, which current adds
	round   *round
	stale   *time.Timer // nil before the first round
}

func newDirectory(dialer *transport.Dialer, seeds []string) *directory {
	ctx, cancel := context.WithCancel(context.Background())
	seeds = slices.Clone(seeds)
	return &directory{
		dialer: dialer, seeds: seeds, ctx: ctx, cancel: cancel,
		routes:  routes{seeds: seeds, answers: map[string]catalog.MemberID{}},
		trying:  map[string]bool{},
		shunned: map[catalog.MemberID]time.Time{}, terms: map[catalog.MemberID]raftstate.Term{},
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
	if d.leader.Member == "" {
		return leader{}
	}
	return leader{d.target(d.leader.Member), d.leader.term}
}

// successor returns a leader later than failed as soon as any member knows one. After a moment it
// returns the best there is, which may be the same one or none.
func (d *directory) successor(ctx context.Context, failed leader) (leader, error) {
	if known := d.current(); known.term > failed.term {
		return known, nil
	}
	_, err := d.ask(ctx, failed.term)
	if next := d.current(); next.term > failed.term {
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
			// A member may name the old leader with the new term for a moment, so the same term counts too.
			if next.term >= watched.term && next.Member != watched.Member && next.Member != "" {
				cancel(fmt.Errorf("%s has taken over from %s", next.Member.Name(), watched.Member.Name()))
			}
			if d.hasWayAround(watched.Target) {
				cancel(fmt.Errorf("%s has stopped answering", watched.Address))
			}
			watched.term = max(watched.term, next.term)
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// toAsk lists the addresses worth asking now. One that is unpromising gets one question at a time: if its
// packets vanish, a run of rounds would otherwise pile up sockets. The caller holds mu, and passes each
// outcome to learn.
func (d *directory) toAsk(addresses []string) (targets []transport.Target) {
	for _, address := range addresses {
		if d.routes.unpromising(address) {
			if d.trying[address] {
				continue
			}
			d.trying[address] = true
		}
		targets = append(targets, transport.Target{Address: address, Identity: transport.Identity{Cluster: d.cluster}})
	}
	return targets
}

// target says how to reach a member. The caller holds mu.
func (d *directory) target(id catalog.MemberID) transport.Target {
	address := d.routes.to(id)
	return transport.Target{Address: address, Identity: transport.Identity{Cluster: d.cluster, Member: id}}
}

// all lists the members that are known, with those that were named as seeds first.
func (d *directory) all() []transport.Target {
	d.mu.Lock()
	defer d.mu.Unlock()
	targets := make([]transport.Target, len(d.routes.members))
	for i, member := range d.routes.members {
		targets[i] = d.target(member.ID)
	}
	rank := func(t transport.Target) int {
		if at := slices.Index(d.seeds, t.Address); at >= 0 && d.routes.answers[t.Address] == t.Member {
			return at
		}
		return len(d.seeds)
	}
	slices.SortStableFunc(targets, func(a, b transport.Target) int { return rank(a) - rank(b) })
	return targets
}

func (d *directory) learn(address string, hello api.Hello, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.trying, address)
	if err != nil || hello.Cluster == "" || hello.Cluster != d.cluster {
		d.routes.fail(address)
		return
	}
	d.routes.answers[address] = hello.Member
	d.learned.Notify()
	if hello.Leader != "" {
		// A member's term goes back only when the whole cluster does, as to a backup. The leader that
		// is known then belongs to the lost history, however high its term.
		if hello.Term < d.terms[hello.Member] {
			d.leader = leader{}
			clear(d.terms)
		}
		d.terms[hello.Member] = hello.Term
	}
	newest := hello.Leader != "" && hello.Term >= d.leader.term
	if len(hello.Members) > 0 && (newest || len(d.routes.members) == 0) {
		d.setMembers(hello.Members)
	}
	if newest {
		d.leader = leader{term: hello.Term}
		d.leader.Member = hello.Leader
	}
}

// setMembers tries each address that is new, since none is used before it has answered. The caller holds mu.
func (d *directory) setMembers(members raftstate.Servers) {
	known := d.routes.addresses()
	d.routes.members = members
	fresh := slices.DeleteFunc(d.routes.addresses(), func(a string) bool { return slices.Contains(known, a) })
	for _, to := range d.toAsk(fresh) {
		d.asking.Go(func() {
			hello, err := d.greet(d.ctx, to, nil)
			d.learn(to.Address, hello, err)
		})
	}
}
