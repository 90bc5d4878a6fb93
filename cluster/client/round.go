package client

import (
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
	// refreshSitesAfter is for a client that may list several sites. Nothing else tells it of a forced promotion
	// while the old primary still answers.
	refreshSitesAfter = time.Second
)

// round is one question to every member, shared by all who are waiting for the answer.
type round struct {
	stay       *stay // whose end is news enough to end the round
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
		return &round{early: none, all: none, err: errClientClosed}
	}
	if d.stale == nil {
		d.stale = time.AfterFunc(refreshAfter, d.refresh)
	}
	d.postponeRefresh()
	if d.round == nil {
		r := &round{early: answers{complete: make(chan struct{})}, all: answers{complete: make(chan struct{})}}
		r.stay = d.stay
		targets := d.toAsk(d.addresses())
		var first *firstRound
		if d.family.id == "" {
			first = newFirstRound(targets)
		}
		d.round = r
		d.asking.Go(func() { d.run(r, first, targets, after) })
	}
	return d.round
}

// postponeRefresh needs mu.
func (d *directory) postponeRefresh() {
	switch {
	case d.ctx.Err() != nil:
	case d.mayListOthers():
		d.stale.Reset(refreshSitesAfter)
	default:
		d.stale.Reset(refreshAfter)
	}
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

// question greets an address. If a listed one turns out to be another cluster's, it asks which, since that may be
// another site.
func (d *directory) question(ctx context.Context, to transport.Target, after *raftstate.Term) greeting {
	hello, err := d.greet(ctx, to, after)
	if errors.Is(err, ErrWrongTarget) && !d.oneSite && slices.Contains(d.seeds, to.Address) {
		if theirs, failure := d.greet(ctx, transport.Target{Address: to.Address}, nil); failure == nil {
			hello, err = theirs, nil
		}
	}
	return greeting{to.Address, hello, err}
}

// run asks the targets. first is nil once the client has chosen its family.
func (d *directory) run(r *round, first *firstRound, targets []transport.Target, after raftstate.Term) {
	greetings := make(chan greeting, len(targets))
	for _, to := range targets {
		var awaited *raftstate.Term
		if to.Cluster == r.stay.cluster {
			awaited = &after
		}
		d.asking.Go(func() {
			if g := d.question(d.ctx, to, awaited); first == nil || !first.offer(g) {
				greetings <- d.learn(g)
			}
		})
	}
	floor := time.After(roundFloor)
	during := r.stay
	if first != nil {
		heard, chosen, err := d.chooseFamily(first)
		if err != nil {
			r.err = err
			<-floor
			d.finishEarly(r)
			close(r.all.complete)
			return
		}
		during = chosen
		for _, g := range heard {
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
		case <-during.life.Done():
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
	if during.isOver() {
		r.early.members, waiting = d.answering(), 0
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
	d.postponeRefresh() // the round may have found another site
	d.mu.Unlock()
	close(r.early.complete)
}

// answering lists the members of the site in use that answered their last question.
func (d *directory) answering() []transport.Target {
	members, _ := d.all()
	return slices.DeleteFunc(members, d.isDetour)
}

func (d *directory) nobodyAnswered(failures []greeting) error {
	if len(failures) == 0 {
		return fault.New(fault.Unavailable, "no member answers at %s", strings.Join(d.seeds, ", "))
	}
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
