package epoch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Epoch is this member's leadership with one set of voters. Its methods may be called concurrently,
// and fail once it has ended.
type Epoch struct {
	// Number is the catalog entry that opened the epoch.
	Number catalog.Index
	Term   raftstate.Term
	Voters raftstate.Servers
	Quorum rules.Quorum

	self  *peer.Self
	calls *peer.Calls
	raft  *consensus.Node
	store *store.Store
	plane *plane.Plane
	log   zerolog.Logger
	owner *Leadership
	began time.Time

	ctx     context.Context
	cancel  context.CancelFunc
	ending  sync.Once
	opened  atomic.Bool
	started chan struct{} // closed once every recording that was active at the opening has started
	// challenged is set if the epoch ends because another member stands for election.
	challenged atomic.Bool

	surveyNow     wait.Bell
	stops         stops
	confirmations rounds

	mu       sync.Mutex                     // guards the two maps, and is held over nothing else
	blocked  map[catalog.RecordingID]string // why, and what to do
	accepted map[catalog.RecordingID]string // who has accepted the loss
}

var (
	// ErrEnded refuses a request that the end of its epoch has overtaken. Nothing was changed.
	ErrEnded = fault.New(fault.Unavailable, "the leader's epoch has ended; try again")
	// ErrCommittedUnseen is for a change that was made, in an epoch that ended before its result was known.
	ErrCommittedUnseen = fault.New(fault.OutcomeUnknown,
		"the change was committed, but the epoch ended before its result was known")
)

func newEpoch(l *Leadership, term raftstate.Term) *Epoch {
	voters := l.Raft.Servers().Voters()
	e := &Epoch{
		Term:      term,
		Voters:    voters,
		Quorum:    rules.Quorum{Leader: l.Self.ID(), Voters: voters.IDs()},
		self:      l.Self,
		calls:     l.Calls,
		raft:      l.Raft,
		store:     l.Store,
		plane:     l.Plane,
		log:       l.Log,
		owner:     l,
		began:     time.Now(),
		started:   make(chan struct{}),
		surveyNow: wait.NewBell(),
		blocked:   map[catalog.RecordingID]string{},
		accepted:  map[catalog.RecordingID]string{},
	}
	e.ctx, e.cancel = context.WithCancel(l.Self.Life.Context())
	return e
}

// open commits the entry that fences every active recording.
func (e *Epoch) open() error {
	if !e.owner.awaitTime(e.ctx) {
		return ErrEnded
	}
	// The configuration that names these voters is earlier in Raft's log, so it commits with this entry.
	outcome, err := e.Propose(e.ctx, catalog.Mutation{
		OpenEpoch: &catalog.OpenEpoch{Leader: e.Quorum.Leader, Voters: e.Quorum.Voters},
		SpanJump:  e.owner.IDs.SpanJump(),
	})
	if err != nil {
		return err
	}
	e.Number = outcome.Index
	e.opened.Store(true)
	e.log.Info().Uint64("epoch", uint64(e.Number)).Int("voters", len(e.Voters)).Msg("leading")
	return nil
}

// End is the one way in which an epoch ends. If this member still leads in Raft, it opens the next.
func (e *Epoch) End(reason string) {
	e.ending.Do(func() {
		e.cancel()
		if e.opened.Load() && !e.self.Life.Ended() {
			e.log.Info().Uint64("epoch", uint64(e.Number)).Str("reason", reason).Msg("the epoch has ended")
		}
	})
}

// Context ends with the epoch.
func (e *Epoch) Context() context.Context { return e.ctx }

// Ended reports whether the epoch is over.
func (e *Epoch) Ended() bool { return e.ctx.Err() != nil }
