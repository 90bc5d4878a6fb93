// Package epoch leads or follows the cluster's newest epoch.
//
// An epoch is one member's leadership with one set of voters. Raft chooses the member. It then opens
// an epoch in the catalog, which fences every active recording, finds out where each one ends, and
// starts a new span there. Anything that leaves a span in doubt ends the epoch, and the next one
// starts every span afresh.
package epoch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// LeaderWait is how long a request waits for this member to get a leader, or to finish taking over.
const LeaderWait = time.Second

// Leadership runs an epoch whenever Raft makes this member the leader, and knows who leads otherwise.
// Its exported fields are set before any method is called, and not changed afterwards.
type Leadership struct {
	Self  *peer.Self
	Calls *peer.Calls
	Raft  *consensus.Node
	Store *store.Store
	// Applied is notified whenever Store has a newer catalog.
	Applied *wait.Broadcast
	Plane   *plane.Plane
	Clock   *clock.Clock
	FS      vfs.FS
	IDs     ids.Source
	Log     zerolog.Logger

	// WriteFailed rings when the plane has ended a span because this member could not write.
	WriteFailed wait.Bell
	// DataDir and DiskTimeout are the settings of those names. MaxRecordings bounds the active ones.
	DataDir       string
	DiskTimeout   time.Duration
	MaxRecordings int
	Patience      rules.Patience
	// ContinueOnLoss accepts a possible loss without an operator, once every voter has answered.
	ContinueOnLoss bool

	// BeforeServing runs once an epoch is open, and before anything else is done in it.
	BeforeServing func(*Epoch)
	// Duties is what a leader does besides taking over. Each returns when the epoch's context ends.
	Duties []func(*Epoch)

	current  atomic.Pointer[Epoch]
	changed  wait.Broadcast            // notified when current changes
	handedAt atomic.Pointer[time.Time] // when a leader last chose this member to succeed it

	// Watch writes these.
	disk       atomic.Pointer[rules.Disk]
	charge     atomic.Pointer[charge] // nil unless it may amount to a complaint
	lastCharge atomic.Pointer[charge] // the same, but it is never cleared
	unproven   atomic.Bool            // this member has been deposed, and has had no answer from another leader since
	// The goroutine that presses a charge writes these.
	trying      wait.Stopwatch
	trial       atomic.Pointer[time.Duration] // how long the last trial write took; nil if it failed
	depositions atomic.Int64
	// Each is true while the goroutine for that work runs.
	pressing, followingUp, checkingRoom atomic.Bool

	callers callers
	reach   reach
}

// KeepLeading runs one epoch after another while Raft has this member lead, until the member stops.
func (l *Leadership) KeepLeading() {
	ctx := l.Self.Life.Context()
	for ctx.Err() == nil {
		changed := l.Raft.Changed()
		state := l.Raft.State()
		if !state.Leading {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		l.runEpoch(state.Term)
	}
}

func (l *Leadership) runEpoch(term raftstate.Term) {
	e := newEpoch(l, term)
	inTerm, stopWatching := l.while(l.Self.Life.Context(), func(now raftstate.State) bool {
		return now.Leading && now.Term == term
	})
	defer stopWatching()
	context.AfterFunc(inTerm, func() { e.End("this member no longer leads in its term") })

	if err := e.open(); err != nil {
		l.Log.Debug().Err(err).Msg("could not open an epoch")
		wait.Sleep(inTerm, 10*time.Millisecond)
		return
	}
	l.BeforeServing(e)
	l.Plane.Lead(e.Number)
	l.publish(e)

	var duties sync.WaitGroup
	duties.Go(e.takeOver)
	for _, duty := range l.Duties {
		duties.Go(func() { duty(e) })
	}
	<-e.ctx.Done()
	l.publish(nil)
	l.Plane.Resign()
	duties.Wait()
	if e.challenged.Load() {
		// The entry that opens the next epoch could reach a voter before the candidate does. The candidate's log would
		// then be too short, and a leader that the others have found sick would win again.
		wait.Sleep(inTerm, l.Patience.Poll())
	}
}

func (l *Leadership) publish(e *Epoch) {
	l.current.Store(e)
	l.changed.Notify()
}

// Current returns the epoch that this member leads, or nil.
func (l *Leadership) Current() *Epoch { return l.current.Load() }

// while returns a context that ends when Raft's state no longer meets a condition.
func (l *Leadership) while(
	ctx context.Context, holds func(raftstate.State) bool,
) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for {
			changed := l.Raft.Changed()
			if !holds(l.Raft.State()) {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}
