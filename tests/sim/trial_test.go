package sim

import (
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// goal is the most that a fault on a minority may cost a producer or a reader.
const goal = time.Second

// stallMemory is a little longer than a member remembers a stall of its disk.
const stallMemory = 11 * time.Second

// preferenceMemory is a little longer than a leader takes to notice that no member is preferred any more.
const preferenceMemory = 300 * time.Millisecond

// trial is one sickness on a cluster that is otherwise well, under producers and readers that are timed.
type trial struct {
	kind     kind
	onLeader bool
	// preferred makes the sick member the preferred leader first.
	preferred bool
	lasts     time.Duration
}

func (t trial) String() string { return t.kind.name + " on " + t.target() }

func (t trial) target() string {
	if t.onLeader {
		return "the leader"
	}
	return "a follower"
}

// trialsOf lists the ways to try the kinds.
func trialsOf(kinds []kind) (trials []trial) {
	for _, k := range kinds {
		if k.onLeader > 0 {
			trials = append(trials, trial{kind: k, onLeader: true})
		}
		if k.onFollower > 0 {
			trials = append(trials, trial{kind: k})
		}
	}
	return trials
}

func (t trial) mostPause() time.Duration {
	if t.onLeader {
		return t.kind.onLeader
	}
	return t.kind.onFollower
}

// drawTrial runs a trial before some of the episodes, unless the cluster has a lasting weakness.
func (r *round) drawTrial() {
	random, trials := r.fork(), trialsOf(r.deck)
	weak := r.size == 1 || r.slowTimers != nil || slices.ContainsFunc(r.seats, func(s *seat) bool { return s.rotten })
	if weak || len(trials) == 0 || random.IntN(3) > 0 && *kindsFlag == "" {
		return
	}
	t := workload.Pick(random, trials)
	t.preferred = random.IntN(4) == 0
	// The long ones outlast the disk timeout, and the wait before leadership returns to a preferred member.
	t.lasts = workload.Pick(random, []time.Duration{3 * time.Second, 3 * time.Second, 7 * time.Second, 14 * time.Second})
	r.try(t)
}

// outliveEarlierFaults gives a trial a fair start.
func (r *round) outliveEarlierFaults() {
	// The wait for a preferred member may be nearly over, and then the trial's follower would lead.
	r.world.must(r.operator.ClearPreferredLeader(r.calls))
	r.pass(preferenceMemory)
	// A member whose own disk has stalled lately bears with the leader's for longer.
	if left := time.Until(r.world.lastSlowDisk.Add(stallMemory)); left > 0 {
		r.pass(left)
	}
}

// try demands that the sickness holds nobody up for long: not as it begins, while it lasts, or as it ends.
func (r *round) try(t trial) {
	r.outliveEarlierFaults()
	pulses, stopPulses := r.startPulses()
	random := r.fork()
	sick, followers := r.roles()
	if !t.onLeader {
		sick = workload.Pick(random, followers)
	}
	if t.preferred {
		_, err := r.operator.PreferLeader(r.calls, sick.name)
		r.world.must(err)
	}
	in := r.inject(&injection{kind: t.kind, random: random, among: []*seat{sick}})
	in.until = check.Never

	r.pass(t.lasts)
	r.demandProgress() // of the clients that come and go
	r.end(in)
	r.pass(t.mostPause())
	stopPulses()

	longest, _ := workload.Longest(pulses) // stopPulses has seen to the error
	r.tally.Trials++
	r.tally.Pauses[t.String()] = max(r.tally.Pauses[t.String()], longest.Length)
	if longest.Length > t.mostPause() {
		r.t.Fatalf("with %v%s, %s has waited %v from %v on, and may wait %v",
			t, in.detail, longest.Client, longest.Length, longest.From, t.mostPause())
	}
	r.heal()
}

// roles heals the cluster first. It may have noted a loss since the last time, since an Aeron stream is given up
// only after seconds of silence.
func (r *round) roles() (leader *seat, followers []*seat) {
	r.heal()
	at := slices.IndexFunc(r.seats, func(s *seat) bool { return s.name == r.status.Leader })
	return r.seats[at], slices.Concat(r.seats[:at], r.seats[at+1:])
}

// startPulses returns once a pulse at each sync level has reached its readers. Stopping them fails the
// round if one of their clients has failed.
func (r *round) startPulses() (pulses []*workload.Pulse, stop func()) {
	options := r.world.keys.Reader
	options.Timeout, options.Dialer = 4*patience, r.world.network.Start(clientHost)
	readers, err := workload.Readers(r.addresses(), options)
	r.world.must(err)
	r.world.clients = append(r.world.clients, readers...)
	writer := r.world.dial(r.world.keys.Keeper, options.Timeout)

	r.pulseLanes = workload.PulseLanes(r.calls, r.Journal)
	for _, l := range r.pulseLanes {
		pulse, err := l.StartPulse(writer, readers)
		r.world.must(err)
		r.workers.Go(pulse.Wait)
		pulses = append(pulses, pulse)
	}
	r.world.eventually("the first messages", workload.Beat, func() error { return workload.AllPassed(pulses, 0) })
	return pulses, func() {
		for _, pulse := range pulses {
			pulse.Stop()
			r.await("the readers of a pulse to reach its end", pulse.Wait)
		}
		for _, c := range append(readers, writer) {
			c.Close()
		}
		_, err := workload.Longest(pulses)
		r.world.must(err)
	}
}
