package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/coldtest"
	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// round is one cluster's life: load, faults, healing and the verdict. All but the clients runs on
// the test's goroutine.
type round struct {
	*workload.Journal
	world  *world
	t      *testing.T
	seed   uint64
	random *rand.Rand
	size   int
	tally  tally
	// full adds a cold store, frequent rolls, consumers and a restore. That doubles the cost, so the tests of one
	// sickness do without.
	full bool

	seats      []*seat // the members that belong to the cluster, or are joining or leaving it
	lanes      []*workload.Lane
	pulseLanes []*workload.Lane // none until the first trial
	operator   *client.Client
	status     client.Status // the last that was seen

	deck   []kind
	active []*injection
	// changing is set from a fault that may change the membership until the next healing.
	changing   bool
	wrongClock *seat
	// slowTimers, if set, goes on leading for a while after the others have replaced it, as after a pause.
	slowTimers   *seat
	unevenTimers bool // there is to be such a member

	calls              context.Context // ends with the round
	workers, followers sync.WaitGroup
	stacks             []byte // at the moment of a failure
}

func newRound(seed uint64) *round {
	return &round{seed: seed, random: rand.New(rand.NewPCG(seed, 0)), size: []int{5, 3, 3, 3}[seed%4], tally: newTally()}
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
	r.t, r.Journal, r.world = t, workload.NewJournal(r.size), newWorld(t, r.seed, r.size)
	for i, at := range r.random.Perm(r.size) {
		r.seats = append(r.seats, &seat{node: r.world.nodes[at], expendable: i < r.size/2})
	}
	if r.unevenTimers {
		r.slowTimers = workload.Pick(r.random, r.seats)
		r.slowTimers.config.ElectionTimeout = 700 * time.Millisecond
	}
	if r.full {
		r.world.store = coldtest.NewMemory()
	}
	r.world.startAll()
	r.operator = r.world.client(patience)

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
	r.startLoad(load)
	injectFaults()
	quit()
	r.await("the clients' calls to end", r.workers.Wait)
	r.audit()
}

func (r *round) fork() *rand.Rand { return rand.New(rand.NewPCG(r.random.Uint64(), 0)) }

// longestDays has one lane roll often, and leaves another its recordings of many segments.
var longestDays = []time.Duration{2 * time.Second, 6 * time.Second, 30 * time.Second}

func (r *round) startLoad(load context.Context) {
	// This client outwaits every fault, so that few outcomes stay unknown.
	patient, impatient := r.world.client(4*patience), r.world.client(300*time.Millisecond)
	spawn := func(group *sync.WaitGroup, work func(*rand.Rand)) {
		random := r.fork()
		group.Go(func() { work(random) })
	}
	contended := r.random.IntN(6) // in half of the rounds, a level
	limits, days := r.random.Perm(3), r.random.Perm(3)
	for level := range 3 {
		l := &workload.Lane{
			Journal: r.Journal, Channel: fmt.Sprint("level", level), Level: client.SyncLevel(level),
			Gap: 200 * time.Millisecond, Calls: r.calls,
		}
		if r.full {
			l.Local = workload.LocalLimits[limits[level]]
		}
		r.lanes = append(r.lanes, l)
		r.world.must(l.Open(patient))
		const rest = 3 * time.Second
		spawn(&r.workers, func(random *rand.Rand) { l.Produce(load, random, patient, "") })
		spawn(&r.workers, func(random *rand.Rand) { l.Produce(load, random, patient, workload.Gateway) })
		spawn(&r.workers, func(random *rand.Rand) { l.Operate(load, random, patient, rest) })
		spawn(&r.workers, func(random *rand.Rand) { l.Replay(load, random, patient, false) })
		spawn(&r.followers, func(random *rand.Rand) { l.Replay(load, random, patient, true) })
		if r.full {
			spawn(&r.workers, func(random *rand.Rand) { l.Roll(load, random, patient, longestDays[days[level]]) })
			spawn(&r.workers, func(random *rand.Rand) { l.Consume(load, random, patient) })
		}
		if r.full && level == contended%3 {
			// This process and the first keep fencing each other.
			spawn(&r.workers, func(random *rand.Rand) { l.Consume(load, random, impatient) })
		}
		if level == contended {
			// A second operator and a second holder of the name race with the first, and give up early.
			spawn(&r.workers, func(random *rand.Rand) { l.Operate(load, random, impatient, 900*time.Millisecond) })
			spawn(&r.workers, func(random *rand.Rand) { l.Produce(load, random, impatient, workload.Gateway) })
		}
	}
}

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

// audit demands that every channel takes a message, and reads every member's copy of everything, and a restored one.
func (r *round) audit() {
	c, lanes := r.operator, slices.Concat(r.lanes, r.pulseLanes)
	var members []string
	for _, s := range r.seats {
		members = append(members, s.name)
	}
	for _, l := range lanes {
		r.world.eventually("a message on "+l.Channel, lookEvery, func() error { return l.PublishOne(c) })
		all, err := l.List(c)
		r.world.must(err)
		r.NoteLosses(all)
		for _, recording := range all {
			if slices.ContainsFunc(r.seats, func(s *seat) bool { return s.rotten }) {
				r.repair(recording.ID)
			}
		}
		r.world.must(l.ReadCopies(c, all, members))
	}
	if r.full {
		restored := r.restoreBackup()
		for _, l := range lanes {
			r.world.must(l.ReadRestored(c, restored))
		}
	}
	for _, l := range lanes {
		r.world.must(l.Change(c, check.Stop, l.Recording(), 0))
	}
	r.await("the following readers to reach the stop", r.followers.Wait)
	r.supervise()
}

// repair has the members find their damage, and demands that they mend it.
func (r *round) repair(id client.RecordingID) {
	r.world.eventually(fmt.Sprint("intact copies of recording ", id), lookEvery, func() error {
		verified, err := r.operator.Verify(r.t.Context(), id, nil)
		if err == nil && len(verified.Problems) > 0 {
			return fmt.Errorf("%q", verified.Problems)
		}
		return err
	})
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
