//go:build linux

package chaos

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os/signal"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

var (
	seedFlag = flag.Uint64("seed", 0, "the first round's seed; each later round takes the next number (default: random, or 25 in a short run)")
	duration = flag.Duration("duration", 0, "begin rounds for this long (default: one short round)")
	election = flag.String("election-timeout", "250ms", "the members' setting; a busy machine needs a longer one")
	only     = flag.String("faults", "", "inject only the kinds of fault that match this regular expression")
)

const (
	roundLength = 15 * time.Second
	shortLength = 5 * time.Second
	// shortSeed gives the cheapest round: three members and one, without TLS.
	shortSeed = 25
	// mostFailures bounds the evidence that is left on disk.
	mostFailures = 5
)

func TestCampaign(t *testing.T) {
	ctx, stop := signal.NotifyContext(t.Context(), interrupts...)
	defer stop()
	harness.Binary(t)
	seed, length := cmp.Or(*seedFlag, shortSeed), shortLength
	if *duration > 0 {
		seed, length = cmp.Or(*seedFlag, uint64(rand.Uint32())), roundLength
	}
	total, began := &tally{injected: map[string]int{}, skipped: map[string]int{}}, time.Now()
	failed := 0
	for first := true; ctx.Err() == nil && (first || time.Since(began) < *duration); first, seed = false, seed+1 {
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { newRound(ctx, t, seed, total).run(length) }) {
			if failed++; failed == mostFailures {
				break
			}
		}
	}
	total.print(time.Since(began))
	if ctx.Err() != nil {
		t.Error("interrupted")
	}
}

// tally counts what a campaign did.
type tally struct {
	injected, skipped               map[string]int
	rounds, acked, read, operations int
	losses, found, trials           int
	coverage                        check.Coverage
}

func (y *tally) print(elapsed time.Duration) {
	faults := 0
	fmt.Printf("%-20s %8s %8s\n", "FAULT", "INJECTED", "SKIPPED")
	for _, k := range kinds {
		faults += y.injected[k.name]
		fmt.Printf("%-20s %8d %8d\n", k.name, y.injected[k.name], y.skipped[k.name])
	}
	fmt.Printf("%d faults in %v and %d rounds, with %d trials\n", faults, elapsed.Round(time.Second), y.rounds, y.trials)
	fmt.Printf("%d messages acknowledged, %d read, %d catalog operations, %d losses reported, %d of them found afterwards\n",
		y.acked, y.read, y.operations, y.losses, y.found)
	fmt.Println(y.coverage)
}
