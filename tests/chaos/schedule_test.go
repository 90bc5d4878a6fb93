//go:build linux

package chaos

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

const mostAtOnce = 3

// injection is one fault while it lasts.
type injection struct {
	*round
	// site is the one that it strikes, and hides the round's.
	*site
	// random is the fault's own, so that what it draws leaves the schedule alone.
	random *rand.Rand
	// among says which members it may choose.
	among func(*node) bool
	fault check.Fault
	entry int // in the history's faults
	until time.Duration
	undo  func()
	held  []*node
}

// deck lists the kinds of fault that the round may have, each as often as its weight says.
func (r *round) deck() (deck []kind) {
	wanted, err := regexp.Compile(*only)
	r.must(err)
	for _, k := range kinds {
		isLie := k.harm == check.DropsSyncs
		if wanted.MatchString(k.name) && (k.harm == "" || isLie == r.lying) {
			deck = append(deck, slices.Repeat([]kind{k}, k.weight)...)
		}
	}
	return deck
}

// injectFor overlaps faults for a while, with a lull now and then.
func (r *round) injectFor(length time.Duration) {
	deck := r.deck()
	for end := r.Now() + length; r.Now() < end && len(deck) > 0; {
		gap := time.Duration(r.random.Int64N(int64(900 * time.Millisecond)))
		if r.random.IntN(8) == 0 {
			gap = 2 * time.Second
		}
		for next := r.Now() + gap; r.Now() < next || len(r.active) >= mostAtOnce; time.Sleep(10 * time.Millisecond) {
			r.must(nil)
			r.undoDue(r.Now())
			r.supervise()
		}
		r.inject(workload.Pick(r.random, deck), workload.Pick(r.random, []*site{r.site, r.site, r.other}), anyNode)
	}
}

func (r *round) inject(k kind, s *site, among func(*node) bool) {
	in := &injection{round: r, site: s, among: among, random: rand.New(rand.NewPCG(r.random.Uint64(), 0))}
	in.fault = check.Fault{Interval: check.Interval{Call: r.Now(), Return: check.Never}, Kind: k.name, Harm: k.harm}
	in.fault.Site, in.fault.Voters, in.fault.OnStandby = s.name, s.size, s != r.site
	if k.mounts && !mayMount() {
		r.total.skipped[k.name]++
		return
	}
	lasts := time.Duration(in.random.Int64N(int64(workload.Pick(in.random, []time.Duration{300 * time.Millisecond, 1500 * time.Millisecond, 3 * time.Second}))))
	if in.undo = k.inject(in); in.undo == nil {
		in.release()
		return
	}
	r.total.injected[k.name]++
	r.With(func(h *check.History) { in.entry, h.Faults = len(h.Faults), append(h.Faults, in.fault) })
	in.until, r.active = r.Now()+lasts, append(r.active, in)
}

func (r *round) undoDue(by time.Duration) {
	r.active = slices.DeleteFunc(r.active, func(in *injection) bool {
		if in.until > by {
			return false
		}
		in.undo()
		if in.release(); in != in.change {
			in.ended()
		}
		return true
	})
}

func (in *injection) ended() {
	in.With(func(h *check.History) { h.Faults[in.entry].Return = in.Now() })
}

func (in *injection) release() {
	for _, n := range in.held {
		n.taken = false
	}
}

// choose names one of the suitable members as the fault's target: half the time the leader, if that
// is one. It returns nil if there is none.
func (in *injection) choose(suitable func(*node) bool) *node {
	candidates := slices.DeleteFunc(in.present(), func(n *node) bool {
		return !in.among(n) || !suitable(n) || slices.Contains(in.fault.Members, n.Name)
	})
	if len(candidates) == 0 {
		return nil
	}
	at := slices.IndexFunc(candidates, func(n *node) bool { return n.Name == in.status.Load().Leader })
	if at < 0 || in.random.IntN(2) == 0 {
		at = in.random.IntN(len(candidates))
	}
	in.fault.Members = append(in.fault.Members, candidates[at].Name)
	return candidates[at]
}

func anyNode(*node) bool { return true }

func expendable(n *node) bool { return n.expendable }

// take is choose for a fault that needs the member's process and disk to itself.
func (in *injection) take(suitable func(*node) bool) *node {
	n := in.choose(func(n *node) bool { return !n.taken && n.Running() && suitable(n) })
	if n != nil {
		n.taken, in.held = true, append(in.held, n)
	}
	return n
}
