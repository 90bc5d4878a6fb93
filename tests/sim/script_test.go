package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// script begins an episode with an order of faults that the safety rules are there for, and that
// chance seldom finds. The members, the kinds of fault and the timing are still drawn.
type script struct {
	*round
	random *rand.Rand
}

var scripts = []func(script){
	script.loseTheHolders, script.loseTheHolders, script.loseTheHolders,
	script.interruptAChange, script.interruptAChange, script.interruptAChange,
	script.outliveTheLeader,
	script.replaceAHolder,
	script.switchUnderFire, script.switchUnderFire,
}

// away lists the faults that take a member out and harm none of its data.
var away = []string{"kill", "isolate", "partition"}

// strike gives each of the members one of the named faults, which last until the script ends them.
func (s script) strike(seats []*seat, names ...string) (begun []*injection) {
	for _, target := range seats {
		begun = append(begun, s.begin([]*seat{target}, names...)...)
	}
	return begun
}

// begin injects one of the named faults among some members of one site, or among all of the primary if that is nil.
func (s script) begin(among []*seat, names ...string) []*injection {
	random := rand.New(rand.NewPCG(s.random.Uint64(), 0))
	in := s.inject(&injection{kind: kindNamed(workload.Pick(s.random, names)), random: random, among: among})
	if in == nil {
		return nil
	}
	in.until = check.Never
	return []*injection{in}
}

func (s script) endAll(faults ...[]*injection) {
	for _, in := range slices.Concat(faults...) {
		s.end(in)
	}
}

// fadeOut lets the faults that are left run on into the rest of the episode.
func (s script) fadeOut() {
	for _, in := range s.active {
		in.until = s.Now() + upTo(s.random, 500*ms)
	}
}

// split parts the members into a minority, one in the middle, and the rest. The middle one is
// suitable if any is.
func (s script) split(suitable func(*seat) bool) (minority []*seat, middle *seat, rest []*seat) {
	order := slices.Clone(s.seats)
	s.random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	at := max(slices.IndexFunc(order, suitable), 0)
	middle = order[at]
	order = slices.Delete(order, at, at+1)
	return order[:s.size/2], middle, order[s.size/2:]
}

// loseTheHolders has a minority lag, so that a bare majority holds the newest messages. One of those
// holders forgets, and the others vanish. The laggards come back, and with the one that forgot they
// are a majority.
func (s script) loseTheHolders() {
	mayLead := s.random.IntN(4) == 0
	laggards, victim, others := s.split(func(candidate *seat) bool { return mayLead || !candidate.leads() })
	lagging := s.strike(laggards, away...)
	s.demandProgress()
	s.pass(upTo(s.random, 100*ms, 500*ms))

	harms := []string{"power-loss", "kill-at-call", "power-loss-at-call", "power-loss-at-call", "power-loss-at-call"}
	if victim.expendable {
		harms = append(harms, "wipe", "restore", "rot-and-power-loss")
	}
	forgetting := s.strike([]*seat{victim}, harms...)
	s.pass(upTo(s.random, 8*ms)) // its last acknowledgement may or may not get through
	s.strike(others, away...)
	s.endAll(forgetting, lagging)
	s.awaitTakeover()
	s.pass(upTo(s.random, 50*ms, 500*ms))
	s.fadeOut()
}

// interruptAChange strikes within the few round trips that a change to the catalog takes.
func (s script) interruptAChange() {
	verb := workload.Pick(s.random, []check.Verb{check.Stop, check.Stop, check.Extend, check.Roll, check.Roll})
	for _, l := range s.lanes {
		if verb == check.Extend {
			_ = l.Change(s.operator, check.Stop, l.Recording(), 0) // the history has the outcome
		}
	}
	for _, l := range s.lanes {
		s.workers.Go(func() { _ = l.Change(s.operator, verb, l.Recording(), 0) })
	}
	s.pass(upTo(s.random, 3*ms, 6*ms))
	s.begin(nil, "power-loss-all", "power-loss-all", "power-loss-majority", "kill-all", "power-loss", "partition")
	s.fadeOut()
}

// outliveTheLeader has the others elect a new leader while the old one still sends them messages.
func (s script) outliveTheLeader() {
	if !slices.Contains(s.seats, s.slowTimers) {
		return
	}
	old := []*seat{s.slowTimers}
	handing := s.strike(old, "handover")
	s.pass(30 * ms)
	s.endAll(handing)
	s.strike(old, "stall-raft")
	if s.awaitTakeover() {
		s.begin(nil, "delay") // draws the takeover out
	}
	s.pass(upTo(s.random, 300*ms))
	s.fadeOut()
}

// replaceAHolder stops recordings while a minority lags, and replaces one of their holders with a
// newcomer that has trouble copying. If the cluster calls the change complete, the other holders vanish.
func (s script) replaceAHolder() {
	laggards, old, others := s.split(expendable)
	lagging := s.strike(laggards, away...)
	s.demandProgress()
	for _, l := range s.lanes {
		_ = l.Change(s.operator, check.Stop, l.Recording(), 0) // the history has the outcome
		_ = l.Change(s.operator, check.Start, 0, 0)
	}
	replacing := s.strike([]*seat{old}, "replace")
	if replacing == nil {
		s.fadeOut()
		return
	}
	heir := s.seats[len(s.seats)-1]
	s.pass(upTo(s.random, 20*ms))
	hindering := s.strike([]*seat{heir}, "full-disk", "full-disk", "delay", "stall-live-data")
	if s.awaitDeparture(old) {
		s.endAll(replacing)
		s.dismiss(old)
		s.strike(others, away...)
		s.endAll(lagging, hindering)
		s.demandProgress()
	}
	s.fadeOut()
}

// awaitDeparture reports whether a member has soon left, by the leader's word.
func (s script) awaitDeparture(old *seat) bool {
	for began := time.Now(); time.Since(began) < 2*time.Second; {
		s.pass(500 * ms)
		status, err := s.operator.Status(s.calls)
		settled := err == nil && status.Leader != "" && !status.Changing
		if settled && !slices.ContainsFunc(status.Members, old.is) {
			return true
		}
	}
	return false
}
