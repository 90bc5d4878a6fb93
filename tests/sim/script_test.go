package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// loseTheHolders plays the order of faults that most safety rules are there for, and that chance
// seldom finds. A minority lags, so that a bare majority holds the newest messages. One of those
// holders forgets, and the others vanish. The laggards come back, and with the one that forgot they
// are a majority.
func (r *round) loseTheHolders(random *rand.Rand) {
	const ms = time.Millisecond
	order := slices.Clone(r.seats)
	random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	laggards, victim, others := order[:r.size/2], order[r.size/2], order[r.size/2+1:]
	step := func(seats []*seat, names ...string) (begun []*injection) {
		for _, s := range seats {
			own := rand.New(rand.NewPCG(random.Uint64(), 0))
			k := kindNamed(workload.Pick(random, names))
			if in := r.inject(&injection{kind: k, random: own, among: []*seat{s}}); in != nil {
				in.until = check.Never
				begun = append(begun, in)
			}
		}
		return begun
	}

	lagging := step(laggards, "kill", "isolate", "partition")
	r.demandProgress()
	r.pass(upTo(random, 100*ms, 1000*ms))
	harms := []string{"power-loss", "power-loss-at-call", "power-loss-at-call", "kill-at-call"}
	if victim.expendable {
		harms = append(harms, "wipe", "restore", "rot-and-power-loss")
	}
	forgetting := step([]*seat{victim}, harms...)
	r.pass(upTo(random, 5*ms))
	vanishing := step(others, "kill", "isolate", "partition")
	for _, in := range slices.Concat(forgetting, lagging) {
		r.end(in)
	}
	r.awaitTakeover()
	r.pass(upTo(random, 300*ms, 1000*ms))
	for _, in := range vanishing {
		in.until = r.Now() + upTo(random, 500*ms)
	}
}
