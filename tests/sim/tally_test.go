package sim

import (
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// tally counts what some rounds did.
type tally struct {
	Injected map[string]int // by kind
	// Aimed counts the faults that struck during a takeover, and Progress the demands for it under faults.
	Aimed, Progress                         int
	Rounds, Acked, Read, Operations, Losses int
	Simulated                               time.Duration
	Failed                                  []uint64 // seeds
}

func newTally() tally { return tally{Injected: map[string]int{}} }

func (y *tally) faults() (total int) {
	for _, count := range y.Injected {
		total += count
	}
	return total
}

func (y *tally) count(kind string, aimed bool) {
	y.Injected[kind]++
	if aimed {
		y.Aimed++
	}
}

func (y *tally) addHistory(h *check.History) {
	y.Rounds++
	y.Operations += len(h.Operations)
	y.Losses += len(h.Losses)
	for _, send := range h.Sends {
		if send.Outcome == check.OK {
			y.Acked++
		}
	}
	for _, read := range h.Reads {
		y.Read += len(read.Seen)
	}
}

func (y *tally) add(other tally) {
	for name, count := range other.Injected {
		y.Injected[name] += count
	}
	y.Aimed += other.Aimed
	y.Progress += other.Progress
	y.Rounds += other.Rounds
	y.Acked += other.Acked
	y.Read += other.Read
	y.Operations += other.Operations
	y.Losses += other.Losses
	y.Simulated += other.Simulated
	y.Failed = append(y.Failed, other.Failed...)
}

func (y *tally) print(elapsed time.Duration) {
	fmt.Printf("%-20s %8s\n", "FAULT", "INJECTED")
	for _, k := range kinds {
		fmt.Printf("%-20s %8d\n", k.name, y.Injected[k.name])
	}
	fmt.Printf("%d faults in %v (%.0f a second), %d of them aimed at a takeover\n",
		y.faults(), elapsed.Round(time.Second), float64(y.faults())/elapsed.Seconds(), y.Aimed)
	fmt.Printf("%d rounds, %v of simulated time, progress under faults demanded %d times\n",
		y.Rounds, y.Simulated.Round(time.Second), y.Progress)
	fmt.Printf("%d messages acknowledged, %d read, %d catalog operations, %d losses reported\n",
		y.Acked, y.Read, y.Operations, y.Losses)
	fmt.Printf("%d rounds failed %v\n", len(y.Failed), y.Failed)
}
