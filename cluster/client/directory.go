package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	// silence is how long a leader may be quiet before the other members are asked about it.
	silence = 200 * time.Millisecond
	// A round of questions waits this long for stragglers once one member has answered, and
	// roundLimit in all.
	roundGrace = 50 * time.Millisecond
	roundLimit = time.Second
	// lateGrace is how long a reader waits for the rest once the leader is known. The quickest
	// member is often the leader, which a reader should spare.
	lateGrace = 10 * time.Millisecond
	// roundFloor keeps a client from spinning while every member refuses connections.
	roundFloor = 20 * time.Millisecond
	// refreshAfter keeps a quiet client's list fresh, or it would be stranded once all on it are replaced.
	refreshAfter = 10 * time.Second
)

var (
	errStrangers    = fault.New(fault.WrongTarget, "no address belongs to the cluster")
	errClientClosed = fault.New(fault.Invalid, "the client is closed")
)

type leader struct {
	transport.Target
	term api.Term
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
	members []api.Member
	// reached is the seed at which a member answered. It may work where the member's own address does not.
	reached map[catalog.MemberID]string
	leader  leader
	round   *round
	stale   *time.Timer // nil before the first round
}

// round is one question to every member, shared by all who are waiting for the answer.
type round struct {
	done     chan struct{}
	answered []transport.Target
	err      error

	settled chan struct{} // closed after done, once late is filled
	late    []transport.Target
}

func newDirectory(dialer *transport.Dialer, seeds []string) *directory {
	ctx, cancel := context.WithCancel(context.Background())
	return &directory{dialer: dialer, seeds: slices.Clone(seeds), ctx: ctx, cancel: cancel, reached: map[catalog.MemberID]string{}}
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

// ask returns the members that answer a round, quickest first, as soon as one names a leader.
func (d *directory) ask(ctx context.Context, after api.Term) ([]transport.Target, error) {
	r := d.begin(after)
	if r == nil {
		return nil, errClientClosed
	}
	select {
	case <-r.done:
		return r.answered, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// askAll is ask with a moment for the other answers.
func (d *directory) askAll(ctx context.Context, after api.Term) ([]transport.Target, error) {
	r := d.begin(after)
	if r == nil {
		return nil, errClientClosed
	}
	select {
	case <-r.settled:
		return slices.Concat(r.answered, r.late), r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// refresh asks who the members are, and does not wait for the answer.
func (d *directory) refresh() { d.begin(0) }

// begin returns the round that is under way, starting one if need be. It is nil after close.
func (d *directory) begin(after api.Term) *round {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		return nil
	}
	if d.stale == nil {
		d.stale = time.AfterFunc(refreshAfter, d.refresh)
	}
	d.stale.Reset(refreshAfter)
	if d.round == nil {
		r, targets := &round{done: make(chan struct{}), settled: make(chan struct{})}, d.targets()
		d.round = r
		d.asking.Go(func() { d.run(r, targets, after) })
	}
	return d.round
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
	if at := slices.IndexFunc(d.members, func(m api.Member) bool { return m.ID == id }); !reached && at >= 0 {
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
	rank := func(t transport.Target) uint { return uint(slices.Index(d.seeds, t.Address)) }
	slices.SortStableFunc(targets, func(a, b transport.Target) int { return int(min(rank(a), 1<<16)) - int(min(rank(b), 1<<16)) })
	return targets
}

type greeting struct {
	address string
	hello   api.Hello
	err     error
}

func (g greeting) target() transport.Target {
	return transport.Target{Address: g.address, Identity: transport.Identity{Cluster: g.hello.Cluster, Member: g.hello.Member}}
}

func (d *directory) run(r *round, targets []transport.Target, after api.Term) {
	greetings := make(chan greeting, len(targets))
	for _, to := range targets {
		d.asking.Go(func() {
			ctx, cancel := context.WithTimeout(d.ctx, roundLimit)
			defer cancel()
			hello, err := transport.Call[api.Hello](ctx, d.dialer, to, http.MethodGet, fmt.Sprintf("%s?after=%d", api.HelloPath, after), api.None{})
			d.learn(to.Address, hello, err)
			greetings <- greeting{to.Address, hello, err}
		})
	}
	floor := time.After(roundFloor)
	var grace <-chan time.Time
	var failures []error
	found, waiting := false, len(targets)
	for ; waiting > 0 && !found; waiting-- {
		select {
		case <-grace:
			waiting = 0
		case g := <-greetings:
			if g.err != nil {
				failures = append(failures, g.err)
				continue
			}
			r.answered = append(r.answered, g.target())
			found = g.hello.Leader != "" && g.hello.Term > after
			if grace == nil {
				grace = time.After(roundGrace)
			}
		}
	}
	if len(r.answered) == 0 {
		r.err = d.nobodyAnswered(failures)
	}
	if !found {
		<-floor
	}
	d.mu.Lock()
	d.round = nil
	d.mu.Unlock()
	close(r.done)

	defer close(r.settled)
	for over := time.After(lateGrace); waiting > 0; waiting-- {
		select {
		case <-over:
			return
		case g := <-greetings:
			if g.err == nil {
				r.late = append(r.late, g.target())
			}
		}
	}
}

func (d *directory) nobodyAnswered(failures []error) error {
	strangers := 0
	for _, err := range failures {
		if !transient(err) {
			return err
		}
		if errors.Is(err, fault.WrongTarget) {
			strangers++
		}
	}
	if strangers == len(failures) {
		return fmt.Errorf("%w: %w", errStrangers, failures[0])
	}
	return fault.New(fault.Unavailable, "no member answers at %s (%v)", strings.Join(d.seeds, ", "), failures[0])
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
	if d.cluster == "" {
		d.cluster = hello.Cluster
	}
	if hello.Cluster == "" || hello.Cluster != d.cluster {
		return
	}
	if slices.Contains(d.seeds, address) {
		d.reached[hello.Member] = address
	}
	newest := hello.Leader != "" && hello.Term >= d.leader.term
	if len(hello.Members) > 0 && (newest || len(d.members) == 0) {
		d.members = hello.Members
	}
	if newest {
		d.leader = leader{d.target(hello.Leader), hello.Term}
	}
}
