package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster/coldtest"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// round is the life of one cluster, or of a pair of sites: load, faults, healing and the verdict. All but the clients
// runs on the test's goroutine.
type round struct {
	*workload.Journal
	// site was the primary at the last healing.
	*site
	standby *site // nil unless the round is full
	// switching is set from when a planned switch is asked for until the next healing.
	switching bool

	world    *world
	t        *testing.T
	seed     uint64
	random   *rand.Rand
	founders int
	tally    tally
	// full adds TLS and rights, a cold store, frequent rolls, consumers, an Aeron application, a standby and a restore.
	// That multiplies the cost, so the tests of one sickness do without.
	full         bool
	unevenTimers bool // the first site is to have a member with slow timers

	lanes      []*workload.Lane
	pulseLanes []*workload.Lane // none until the first trial
	feed       *workload.Feed

	deck   []kind
	active []*injection

	calls              context.Context // ends with the round
	workers, followers sync.WaitGroup
	stacks             []byte // at the moment of a failure
}

func newRound(seed uint64) *round {
	return &round{seed: seed, random: rand.New(rand.NewPCG(seed, 0)), founders: []int{5, 3, 3, 3}[seed%4], tally: newTally()}
}

// sites returns the primary first.
func (r *round) sites() []*site {
	if r.standby == nil {
		return []*site{r.site}
	}
	return []*site{r.site, r.standby}
}

func (r *round) allSeats() (all []*seat) {
	for _, s := range r.sites() {
		all = append(all, s.seats...)
	}
	return all
}

// runRound returns what it did, whether or not the test fails.
func runRound(t *testing.T, seed uint64, faults int) tally {
	r := newRound(seed)
	r.full, r.unevenTimers = true, r.random.IntN(2) == 0
	t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
		r.play(t, func() {
			r.dealFaults()
			for episode := 0; episode < faults && r.tally.faults() < faults; episode++ {
				r.drawTrial()
				r.episode()
				r.heal()
			}
		})
	})
	return r.tally
}

// play calls injectFaults on a healthy cluster under load, and judges what came of it. That must leave
// the cluster healed.
func (r *round) play(t *testing.T, injectFaults func()) {
	defer r.watchForStandstill()()
	defer r.judge(t) // outside the bubble, so that the checker's time limit is a real one
	synctest.Test(t, func(t *testing.T) { r.run(t, injectFaults) })
}

func (r *round) run(t *testing.T, injectFaults func()) {
	r.t, r.Journal, r.world = t, workload.NewJournal(r.founders), newWorld(t, r.seed, r.founders)
	if r.full {
		r.world.aeron, r.world.keys = true, workload.NewKeys(t, filepath.Join(r.world.realDir, "keys"))
	}
	r.site = r.found(r.world.nodes[0].site)
	if r.unevenTimers {
		r.slowTimers = workload.Pick(r.random, r.seats)
		r.slowTimers.config.ElectionTimeout = 700 * time.Millisecond
	}
	r.world.startAll()

	calls, hangUp := context.WithCancel(context.Background())
	r.calls = calls
	load, quit := context.WithCancel(calls)
	defer func() {
		if t.Failed() {
			r.stacks = allStacks()
		}
		quit()
		hangUp()
		r.workers.Wait()
		r.followers.Wait()
		r.tally.Simulated = r.Now()
	}()

	r.heal()
	if r.full {
		r.addStandby()
	}
	r.startLoad(load)
	injectFaults()
	quit()
	r.await("the clients' calls to end", r.workers.Wait)
	r.audit(slices.Concat(r.lanes, r.pulseLanes), r.feed, r.full)
	if r.full {
		r.audit(r.loseSite(), nil, false)
	}
}

// found gives a site's founders their seats.
func (r *round) found(s *site) *site {
	for i, at := range r.random.Perm(s.size) {
		s.seats = append(s.seats, &seat{node: s.machines[at], expendable: i < s.size/2})
	}
	if r.full {
		s.store = coldtest.NewMemory()
	}
	s.operator = r.world.clientOf(s.machines, patience)
	return s
}

func (r *round) fork() *rand.Rand { return rand.New(rand.NewPCG(r.random.Uint64(), 0)) }

// await is the bound on calls that would otherwise try for longer.
func (r *round) await(what string, wait func()) {
	r.t.Helper()
	done := make(chan struct{})
	go func() {
		wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(patience):
		r.t.Fatalf("waited %v for %s", patience, what)
	}
}

func (r *round) checks() workload.Checks {
	return workload.Checks{
		Verify:     slices.ContainsFunc(r.allSeats(), func(s *seat) bool { return s.rotten }),
		Must:       r.world.must,
		Eventually: func(what string, attempt func() error) { r.world.eventually(what, lookEvery, attempt) },
	}
}

func (r *round) audit(lanes []*workload.Lane, feed *workload.Feed, restore bool) {
	audit := workload.Audit{
		Lanes: lanes, Feed: feed, Random: r.fork(), Client: r.operator, Members: r.names(), Checks: r.checks(),
	}
	if restore {
		audit.Restore = r.restoreBackup
	}
	audit.Run(r.calls)
	r.await("the following readers to reach the stop", r.followers.Wait)
	if r.standby != nil {
		sites := workload.Sites{Primary: r.operator, Standby: r.standby.operator, Members: r.standby.names(), Checks: r.checks()}
		sites.Compare(r.calls)
	}
	r.supervise()
}

func (r *round) judge(t *testing.T) {
	history := r.History()
	for _, violation := range history.Check() {
		t.Error(violation)
	}
	r.tally.addHistory(history)
	if t.Failed() {
		r.tally.Failed = append(r.tally.Failed, r.seed)
		t.Log(r.keepEvidence())
	}
}
