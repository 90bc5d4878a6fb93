package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

const (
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

// round is one question to every member, shared by all who are waiting for the answer.
type round struct {
	early, all answers
	err        error // set before early is complete
}

// answers lists the members that answered, quickest first.
type answers struct {
	complete chan struct{}
	members  []transport.Target
}

// isAmong compares members, whatever addresses they were reached at.
func isAmong(members []transport.Target, wanted transport.Target) bool {
	return slices.ContainsFunc(members, func(t transport.Target) bool { return t.Member == wanted.Member })
}

// ask returns the members that answer a round, as soon as one names a leader.
func (d *directory) ask(ctx context.Context, after raftstate.Term) ([]transport.Target, error) {
	r := d.begin(after)
	return r.await(ctx, &r.early)
}

// askAll is ask with a moment for the other answers.
func (d *directory) askAll(ctx context.Context, after raftstate.Term) ([]transport.Target, error) {
	r := d.begin(after)
	return r.await(ctx, &r.all)
}

func (r *round) await(ctx context.Context, wanted *answers) ([]transport.Target, error) {
	select {
	case <-wanted.complete:
		return wanted.members, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// refresh asks who the members are, and does not wait for the answer.
func (d *directory) refresh() { d.begin(0) }

// begin returns the round that is under way, starting one if need be.
func (d *directory) begin(after raftstate.Term) *round {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		none := answers{complete: make(chan struct{})}
		close(none.complete)
		return &round{none, none, errClientClosed}
	}
	if d.stale == nil {
		d.stale = time.AfterFunc(refreshAfter, d.refresh)
	}
	d.stale.Reset(refreshAfter)
	if d.round == nil {
		r := &round{early: answers{complete: make(chan struct{})}, all: answers{complete: make(chan struct{})}}
		targets := d.toAsk(d.routes.addresses())
		d.round = r
		d.asking.Go(func() { d.run(r, targets, after) })
	}
	return d.round
}

type greeting struct {
	address string
	hello   api.Hello
	err     error
}

func (g greeting) target() transport.Target {
	return transport.Target{
		Address:  g.address,
		Identity: transport.Identity{Cluster: g.hello.Cluster, Member: g.hello.Member},
	}
}

func (d *directory) run(r *round, targets []transport.Target, after raftstate.Term) {
	greetings := make(chan greeting, len(targets))
	var first *firstRound
	if targets[0].Cluster == "" {
		first = newFirstRound(targets)
	}
	for _, to := range targets {
		d.asking.Go(func() {
			hello, err := d.greet(d.ctx, to, &after)
			g := greeting{to.Address, hello, err}
			if first != nil && first.offer(g) {
				return
			}
			g.err = cmp.Or(g.err, d.checkOurs(g))
			d.learn(g.address, g.hello, g.err)
			greetings <- g
		})
	}
	floor := time.After(roundFloor)
	if first != nil {
		heard, err := d.chooseCluster(first)
		if err != nil {
			r.err = err
			d.finishEarly(r)
			close(r.all.complete)
			return
		}
		for _, g := range heard {
			d.learn(g.address, g.hello, g.err)
			greetings <- g
		}
	}
	var grace <-chan time.Time
	var failures []greeting
	found, waiting := false, len(targets)
	for ; waiting > 0 && !found; waiting-- {
		select {
		case <-grace:
			waiting = 0
		case g := <-greetings:
			if g.err != nil {
				failures = append(failures, g)
				continue
			}
			r.early.members = append(r.early.members, g.target())
			found = g.hello.Leader != "" && g.hello.Term > after
			if grace == nil {
				grace = time.After(roundGrace)
			}
		}
	}
	if len(r.early.members) == 0 {
		r.err = d.nobodyAnswered(failures)
	}
	if !found {
		d.askOthersNextTime(r.early.members)
		<-floor
	}
	d.finishEarly(r)

	r.all.members = slices.Clone(r.early.members)
	defer close(r.all.complete)
	for over := time.After(lateGrace); waiting > 0; waiting-- {
		select {
		case <-over:
			return
		case g := <-greetings:
			if g.err == nil {
				r.all.members = append(r.all.members, g.target())
			}
		}
	}
}

// askOthersNextTime follows a round that has brought no news. A kept connection to a load balancer would lead
// to the same member for ever, and that one may be cut off from the rest.
func (d *directory) askOthersNextTime(answered []transport.Target) {
	onlyGateways := !slices.ContainsFunc(answered, func(t transport.Target) bool {
		return isSocket(t.Address) || d.isAdvertised(t.Address)
	})
	if onlyGateways && len(answered) > 0 {
		d.dialer.CloseIdle()
	}
}

func (d *directory) finishEarly(r *round) {
	d.mu.Lock()
	d.round = nil
	d.mu.Unlock()
	close(r.early.complete)
}

func (d *directory) nobodyAnswered(failures []greeting) error {
	strangers := 0
	for _, g := range failures {
		// From here, an address that was only advertised may lead to some other host.
		foreign := untrusted(g.err) && !slices.Contains(d.seeds, g.address)
		if !transient(g.err) && !foreign {
			return g.err
		}
		if errors.Is(g.err, fault.WrongTarget) {
			strangers++
		}
	}
	if strangers == len(failures) {
		return fmt.Errorf("%w: %w", errStrangers, failures[0].err)
	}
	return fault.New(fault.Unavailable, "no member answers at %s (%v)", strings.Join(d.seeds, ", "), failures[0].err)
}
