package sim

import (
	"cmp"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

const (
	mostAtOnce = 4
	ms         = time.Millisecond
)

// injection is one fault while it lasts.
type injection struct {
	round *round
	kind  kind
	// site is the one that it strikes. If that is not given, it is the one of among, or else the primary.
	site *site
	// random is the fault's own, so that what it draws leaves the schedule alone.
	random *rand.Rand
	// among, unless nil, is the only members that it may choose.
	among []*seat

	targets []*seat
	held    []*seat // the targets that it has taken
	detail  string
	entry   int // in the history's faults
	until   time.Duration
	undo    func()
	// aimed means that it began during a takeover, and void that it turned out to have no effect.
	aimed, void bool
	noRoom      bool // its targets can write no new file
}

// dealFaults gives the round some of the kinds of fault. Those then meet each other more often, and
// what one of the others would always have mended has a chance to show.
func (r *round) dealFaults() {
	wanted, err := regexp.Compile(*kindsFlag)
	r.world.must(err)
	for _, k := range kinds {
		dealt := r.random.IntN(3) > 0 || *kindsFlag != ""
		if dealt && wanted.MatchString(k.name) {
			r.deck = append(r.deck, slices.Repeat([]kind{k}, k.weight)...)
		}
	}
	if len(r.deck) == 0 {
		r.t.Fatalf("no kind of fault matches %q", *kindsFlag)
	}
}

// upTo draws a time below one of the limits, so that short and long ones are both common.
func upTo(random *rand.Rand, limits ...time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(workload.Pick(random, limits))))
}

// episode overlaps some faults on a healthy cluster.
func (r *round) episode() {
	steps, random := 4+r.random.IntN(16), r.fork()
	if random.IntN(4) > 0 && *kindsFlag == "" {
		workload.Pick(random, scripts)(script{r, random})
		steps -= 4
	}
	hitLeader := false
	for range steps {
		// Every step draws the same, whatever the cluster does.
		k, random := workload.Pick(r.random, r.deck), r.fork()
		gap, aim, demand := upTo(r.random, 5*ms, 30*ms, 100*ms, 400*ms), r.random.IntN(2) == 0, r.random.IntN(2) == 0

		struck := r.site
		if r.random.IntN(4) == 0 {
			struck = cmp.Or(r.standby, r.site)
		}

		r.makeRoom()
		aimed := aim && hitLeader && r.awaitTakeover()
		if aimed {
			gap %= 8 * ms // about as long as the survey, the copy and the start take
		}
		r.pass(gap)
		in := r.inject(&injection{kind: k, random: random, aimed: aimed, site: struck})
		if in == nil {
			continue
		}
		hitLeader = k.name == "handover" || slices.ContainsFunc(in.targets, (*seat).leads)
		if demand {
			r.demandProgress()
		}
	}
	r.pass(upTo(r.random, 300*ms))
}

// pass lets time go by, and ends the faults that are due.
func (r *round) pass(length time.Duration) {
	for end := r.Now() + length; r.Now() < end; {
		next := end
		for _, in := range r.active {
			next = min(next, in.until)
		}
		time.Sleep(next - r.Now())
		r.undoDue(r.Now())
		r.supervise()
	}
}

// makeRoom ends the oldest fault early if there are as many as there may be.
func (r *round) makeRoom() {
	if len(r.active) >= mostAtOnce {
		r.end(r.active[0])
	}
}

// awaitTakeover reports whether a leader begins to survey the members within about an election.
func (r *round) awaitTakeover() bool {
	select {
	case <-r.world.surveyed:
	default:
	}
	select {
	case <-r.world.surveyed:
		return true
	case <-time.After(600 * time.Millisecond):
		return false
	}
}

// inject returns nil if the cluster's state leaves the fault no target.
func (r *round) inject(in *injection) *injection {
	k := in.kind
	in.round = r
	if len(in.among) > 0 {
		in.site = in.among[0].site
	}
	in.site = cmp.Or(in.site, r.site)
	call, lasts := r.Now(), upTo(in.random, 20*ms, 300*ms, 1000*ms, 2000*ms)
	if k.changes && in.site.changing || k.twoSites && r.standby == nil {
		return nil
	}
	in.undo = k.inject(in)
	if in.undo == nil {
		in.release()
		return nil
	}

	fault := check.Fault{
		Interval: check.Interval{Call: call, Return: check.Never},
		Kind:     k.name + in.detail, Harm: k.harm, NoRoom: in.noRoom,
		Site: in.site.name, Voters: in.site.size, OnStandby: in.site == r.standby,
	}
	for _, s := range in.targets {
		fault.Members = append(fault.Members, s.name)
		fault.Holed = fault.Holed || k.harm == check.LosesUnsynced && s.mayHaveHoles()
		s.harmed = s.harmed || k.harm != ""
		s.rotten = s.rotten || k.harm == check.Rots
	}
	r.With(func(h *check.History) { in.entry, h.Faults = len(h.Faults), append(h.Faults, fault) })
	r.world.logf("%s %v", fault.Kind, fault.Members)
	in.site.changing = in.site.changing || k.changes
	in.until = r.Now() + lasts
	r.active = append(r.active, in)
	if k.instant {
		r.end(in)
	}
	return in
}

func (r *round) undoDue(by time.Duration) {
	for _, in := range slices.Clone(r.active) {
		if in.until <= by {
			r.end(in)
		}
	}
}

// end undoes a fault, unless it is nil or has ended.
func (r *round) end(in *injection) {
	at := slices.Index(r.active, in)
	if at < 0 {
		return
	}
	r.active = slices.Delete(r.active, at, at+1)
	in.undo()
	in.release()
	if !in.void {
		r.tally.count(in.kind.name, in.aimed)
	}
	r.With(func(h *check.History) {
		fault := &h.Faults[in.entry]
		fault.Return = r.Now()
		r.world.logf("end of %s %v", in.kind.name, fault.Members)
	})
}

func (in *injection) release() {
	for _, s := range in.held {
		s.taken = false
	}
}

// choose makes one more of the suitable members a target: half the time the leader, if that is one.
// It returns nil if there is none.
func (in *injection) choose(suitable func(*seat) bool) *seat {
	var candidates []*seat
	for _, s := range in.site.seats {
		allowed := in.among == nil || slices.Contains(in.among, s)
		if allowed && suitable(s) && !slices.Contains(in.targets, s) {
			candidates = append(candidates, s)
		}
	}
	if len(candidates) == 0 {
		return nil
	}
	at := slices.IndexFunc(candidates, (*seat).leads)
	if in.random.IntN(2) == 0 || at < 0 {
		at = in.random.IntN(len(candidates))
	}
	in.targets = append(in.targets, candidates[at])
	return candidates[at]
}

// take is choose for a fault that needs the member's process and disk to itself.
func (in *injection) take(suitable func(*seat) bool) *seat {
	s := in.choose(func(s *seat) bool { return !s.taken && s.running() && suitable(s) })
	if s != nil {
		s.taken = true
		in.held = append(in.held, s)
	}
	return s
}

func (r *round) endWhere(matches func(*injection) bool) {
	for _, in := range slices.Clone(r.active) {
		if matches(in) {
			r.end(in)
		}
	}
}
