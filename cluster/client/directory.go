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
	seeds  []string
	ctx    context.Context
	cancel context.CancelFunc
	asking sync.WaitGroup

	mu      sync.Mutex
	cluster catalog.ClusterID
	members []raftstate.Server
	// reached is the seed at which a member answered. It may work where the member's own address does not.
	reached map[catalog.MemberID]string
	terms   map[catalog.MemberID]raftstate.Term // that each member last gave with a leader
	leader  leader
	round   *round
	stale   *time.Timer // nil before the first round
}

func newDirectory(dialer *transport.Dialer, seeds []string) *directory {
	ctx, cancel := context.WithCancel(context.Background())
	return &directory{
		dialer: dialer, seeds: slices.Clone(seeds), ctx: ctx, cancel: cancel,
		reached: map[catalog.MemberID]string{}, terms: map[catalog.MemberID]raftstate.Term{},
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
	return d.leader
}

// successor returns a leader later than failed as soon as any member knows one. After a moment it
// returns the best there is, which may be the same one or none.
func (d *directory) successor(ctx context.Context, failed leader) (leader, error) {
	if known := d.current(); known.term > failed.term {
		return known, nil
	}
	_, err := d.ask(ctx, failed.term)
	known := d.current()
	if err == nil && known.Address == "" {
		err = fault.New(fault.Unavailable, "the cluster has no leader")
	}
	return known, err
}

// untilReplaced returns a context that ends when a silent leader turns out to have been replaced.
func (d *directory) untilReplaced(ctx context.Context, watched leader) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(silence, func() {
		for ctx.Err() == nil {
			next, err := d.successor(ctx, watched)
			if errors.Is(err, errClientClosed) {
				return
			}
			if next.term > watched.term && next.Member != watched.Member {
				cancel(fmt.Errorf("%s has taken over from %s", next.Member.Name(), watched.Member.Name()))
			}
			watched.term = max(watched.term, next.term)
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// targets lists every address worth asking. The caller holds mu.
func (d *directory) targets() []transport.Target {
	addresses := slices.Clone(d.seeds)
	for _, member := range d.members {
		if address := d.target(member.ID).Address; !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	targets := make([]transport.Target, len(addresses))
	for i, address := range addresses {
		targets[i] = transport.Target{Address: address, Identity: transport.Identity{Cluster: d.cluster}}
	}
	return targets
}

// target says how to reach a member. The caller holds mu.
func (d *directory) target(id catalog.MemberID) transport.Target {
	address, reached := d.reached[id]
	if at := slices.IndexFunc(d.members, func(m raftstate.Server) bool { return m.ID == id }); !reached && at >= 0 {
		address = d.members[at].Address
	}
	return transport.Target{Address: address, Identity: transport.Identity{Cluster: d.cluster, Member: id}}
}

// all lists the members that are known, with those that were named as seeds first.
func (d *directory) all() []transport.Target {
	d.mu.Lock()
	defer d.mu.Unlock()
	targets := make([]transport.Target, len(d.members))
	for i, member := range d.members {
		targets[i] = d.target(member.ID)
	}
	rank := func(t transport.Target) int {
		if at := slices.Index(d.seeds, t.Address); at >= 0 {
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
	if err != nil {
		// The member may have moved, and the others know where to.
		for id, reached := range d.reached {
			if reached == address {
				delete(d.reached, id)
			}
		}
		return
	}
	if hello.Cluster == "" || hello.Cluster != d.cluster {
		return
	}
	if slices.Contains(d.seeds, address) {
		d.reached[hello.Member] = address
	}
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
	if len(hello.Members) > 0 && (newest || len(d.members) == 0) {
		d.members = hello.Members
	}
	if newest {
		d.leader = leader{d.target(hello.Leader), hello.Term}
	}
}
