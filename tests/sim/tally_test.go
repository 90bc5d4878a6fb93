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
	Aimed, Progress int
	// Trials counts those, and Pauses has the longest in each sort of them.
	Trials                                  int
	Pauses                                  map[string]time.Duration
	Rounds, Acked, Read, Operations, Losses int
	Coverage                                check.Coverage
	Simulated                               time.Duration
	Failed                                  []uint64 // seeds
}

func newTally() tally { return tally{Injected: map[string]int{}, Pauses: map[string]time.Duration{}} }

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
	y.Coverage.Add(h.Coverage())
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
	for name, pause := range other.Pauses {
		y.Pauses[name] = max(y.Pauses[name], pause)
	}
	y.Coverage.Add(other.Coverage)
	y.Trials += other.Trials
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
	fmt.Printf("%-20s %8s  %s\n", "FAULT", "INJECTED", "LONGEST PAUSE IN A TRIAL")
	for _, k := range kinds {
		fmt.Printf("%-20s %8d", k.name, y.Injected[k.name])
		for _, t := range trialsOf([]kind{k}) {
			if pause, tried := y.Pauses[t.String()]; tried {
				fmt.Printf("  %.3f s on %s", pause.Seconds(), t.target())
			}
		}
		fmt.Println()
	}
	fmt.Printf("%d faults in %v (%.0f a second), %d of them aimed at a takeover\n",
		y.faults(), elapsed.Round(time.Second), float64(y.faults())/elapsed.Seconds(), y.Aimed)
	fmt.Printf("%d rounds, %v of simulated time, progress under faults demanded %d times, %d trials\n",
		y.Rounds, y.Simulated.Round(time.Second), y.Progress, y.Trials)
	fmt.Printf("%d messages acknowledged, %d read, %d catalog operations, %d losses reported\n",
		y.Acked, y.Read, y.Operations, y.Losses)
	fmt.Println(y.Coverage)
	fmt.Printf("%d rounds failed %v\n", len(y.Failed), y.Failed)
}
