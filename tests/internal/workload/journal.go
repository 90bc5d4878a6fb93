// Package workload is the load on a cluster under faults: producers, readers and operators that use
// the Go client, and write down all that they are told for package check.
package workload

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// Journal collects a round's history from all goroutines.
type Journal struct {
	began      time.Time
	latest     atomic.Int64 // that Now has returned
	publishers atomic.Int64 // how many there have been
	firstLie   atomic.Int64 // when a disk first dropped syncs, or 0

	mu      sync.Mutex
	history check.History
	// accepting is when a loss was last accepted.
	accepting check.Interval
	losses    map[lossKey]bool // those in the history
	// era ends with each planned switch.
	era    context.Context
	endEra context.CancelFunc
}

// NewJournal begins the history of a cluster of so many members.
func NewJournal(members int) *Journal {
	began := time.Now()
	history := check.History{Members: members, Began: began.UnixNano(), Levels: map[string]int{}}
	j := &Journal{began: began, history: history, losses: map[lossKey]bool{}}
	j.era, j.endEra = context.WithCancel(context.Background())
	return j
}

// Now is the time since the beginning. It never gives the same twice, so events keep their order on
// a simulated clock, which stands still while anything runs.
func (j *Journal) Now() time.Duration {
	for {
		latest := j.latest.Load()
		now := max(int64(time.Since(j.began)), latest+1)
		if j.latest.CompareAndSwap(latest, now) {
			return time.Duration(now)
		}
	}
}

// History returns the history. Nothing may be adding to it.
func (j *Journal) History() *check.History { return &j.history }

// Since is the interval from call until now.
func (j *Journal) Since(call time.Duration) check.Interval {
	return check.Interval{Call: call, Return: j.Now()}
}

// KeepHistory stops the operators from deleting anything more, since a loss is noted on its recording.
func (j *Journal) KeepHistory() { j.firstLie.CompareAndSwap(0, int64(j.Now())) }

// With gives use the history to itself.
func (j *Journal) With(use func(*check.History)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	use(&j.history)
}

func outcomeOf(err error) (outcome check.Outcome, text string) {
	refusal, refused := errors.AsType[*client.Error](err)
	switch {
	case err == nil:
		return check.OK, ""
	case errors.Is(err, client.ErrOutcomeUnknown):
		return check.Unknown, err.Error()
	case refused && refusal.Reason == catalog.ReasonCutIsCold:
		return check.Cold, err.Error()
	case refused:
		return check.Outcome(refusal.Code), err.Error()
	case errors.Is(err, context.Canceled):
		return check.Abandoned, err.Error()
	}
	return "untyped", err.Error()
}
