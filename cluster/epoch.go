package cluster

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// epoch is this member's leadership with one set of voters. Anything that leaves a span in doubt
// ends it, and the next one starts every span afresh.
type epoch struct {
	*member
	number catalog.Index
	term   raftstate.Term
	quorum []raftstate.Server // the voters

	ctx context.Context
	end context.CancelFunc

	changing   turn // held while a membership change is judged and proposed
	moving     turn // held while segments are attached or migrated
	detaching  turn // held while a recording's start is raised
	changeBell wait.Bell
	surveyBell wait.Bell

	mu        sync.Mutex
	blocked   map[catalog.RecordingID]string // why, and what to do
	accepting map[catalog.RecordingID]string // who has accepted their loss
	waiting   string                         // what the membership change waits for
	copies    map[catalog.Index]sourceView   // by running replication
}

var (
	errEpochEnded      = fault.New(fault.Unavailable, "the leader's epoch has ended; try again")
	errCommittedUnseen = fault.New(fault.OutcomeUnknown, "the change was committed, but the epoch ended before its result was known")
)

// keepLeading runs one epoch after another whenever Raft makes this member leader.
func (m *member) keepLeading() {
	for m.ctx.Err() == nil {
		changed, state := m.raft.Changed(), m.raft.State()
		if !state.Leading {
			select {
			case <-changed:
			case <-m.ctx.Done():
			}
			continue
		}
		ctx, cancel := m.while(m.ctx, func(now raftstate.State) bool { return now.Leading && now.Term == state.Term })
		if err := m.runEpoch(ctx, cancel, state.Term); err != nil {
			m.log.Debug().Err(err).Msg("could not open an epoch")
			wait.Sleep(ctx, 10*time.Millisecond)
		}
		cancel()
	}
}

func (m *member) runEpoch(ctx context.Context, end context.CancelFunc, term raftstate.Term) error {
	e := &epoch{
		member: m, term: term, quorum: m.voters(), ctx: ctx, end: end,
		changing: make(turn, 1), moving: make(turn, 1), detaching: make(turn, 1),
		changeBell: wait.NewBell(), surveyBell: wait.NewBell(),
		blocked: map[catalog.RecordingID]string{}, accepting: map[catalog.RecordingID]string{},
		copies: map[catalog.Index]sourceView{},
	}
	if !m.awaitTime(ctx) {
		return errEpochEnded
	}
	// The configuration that names these voters is earlier in the log, so it commits with this entry.
	opened, err := e.propose(ctx, catalog.Mutation{
		OpenEpoch: &catalog.OpenEpoch{Leader: m.id(), Voters: idsOf(e.quorum)}, SpanJump: e.config.Env.ids().SpanJump(),
	})
	if err != nil {
		return err
	}
	e.number = opened.Index
	m.log.Info().Uint64("epoch", uint64(e.number)).Int("voters", len(e.quorum)).Msg("leading")
	if c := m.store.Applied(); c.Format() < m.config.MaxFormat {
		// Trying now serves no request in the old format needlessly, but must not hold up a failover.
		patience := 50 * time.Millisecond
		if c.LastRecording == 0 {
			patience = peerTimeout
		}
		e.tryToRaiseFormat(patience)
	}
	m.plane.Lead(e.number)
	m.epoch.Store(e)
	m.epochChanged.Notify()

	var duties sync.WaitGroup
	for _, duty := range e.duties() {
		duties.Go(duty)
	}
	<-ctx.Done()
	m.epoch.Store(nil)
	m.epochChanged.Notify()
	m.plane.Resign()
	duties.Wait()
	return nil
}

// duties lists what a leader does for as long as its epoch lasts. Each returns when e.ctx ends.
func (e *epoch) duties() []func() {
	return []func(){e.takeOver, e.driveMembership, e.enforceRetention, e.runReplications, e.keepRaisingFormat}
}

// propose returns once a mutation is committed and this member's files reflect it.
func (e *epoch) propose(ctx context.Context, mutation catalog.Mutation) (outcome catalog.Outcome, err error) {
	const maxRequestID = 128
	if len(mutation.Request) > maxRequestID {
		return outcome, fault.New(fault.TooLarge, "a request id may be %d bytes long; use a UUID or the like", maxRequestID)
	}
	mutation.Epoch, mutation.Time = e.number, e.clock.Now()
	format := e.store.Applied().Format()
	entry, err := mutation.Within(format)
	if err != nil {
		return outcome, err
	}
	result, err := e.raft.Propose(ctx, entry.Encode())
	if err != nil {
		return outcome, err
	}
	if err := json.Unmarshal(result, &outcome); err != nil {
		return outcome, err
	}
	if format == catalog.Format1 && mutation.RaiseFormat == 0 {
		logChange(e.log, mutation, outcome)
	}
	if _, err := e.plane.Await(ctx, outcome.Index); err != nil {
		return outcome, errCommittedUnseen
	}
	return outcome, nil
}

// confirm returns a catalog that reflects every change completed before the call. It asks the
// voters afresh: Raft's own check would accept heartbeats that were sent before a long pause.
func (e *epoch) confirm(ctx context.Context) (*catalog.Catalog, error) {
	missing := rules.Majority(len(e.quorum))
	for a := range poll(ctx, e.member, e.quorum, peerTimeout, api.PingPath, e.ping, pingRequest{}) {
		if a.err == nil && a.out.Term <= e.term {
			missing--
		}
		if missing == 0 && e.ctx.Err() == nil {
			return e.plane.Await(ctx, e.store.Applied().Index)
		}
	}
	return nil, fault.New(fault.Unavailable, "a majority has not confirmed that %s still leads", e.config.Name)
}

func (e *epoch) confirmedIndex(r *http.Request, _ api.None) (catalog.Index, error) {
	c, err := e.confirm(r.Context())
	if err != nil {
		return 0, err
	}
	return c.Index, nil
}

// whyBlocked is empty unless the recording is blocked.
func (e *epoch) whyBlocked(id catalog.RecordingID) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.blocked[id]
}

// awaitTakeover returns a catalog in which each of the recordings has started in this epoch, or is
// stopped, purged or blocked.
func (e *epoch) awaitTakeover(ctx context.Context, ids ...catalog.RecordingID) (c *catalog.Catalog, err error) {
	ctx, cancel := context.WithTimeout(ctx, leaderWait)
	defer cancel()
	err = e.plane.Changed.Await(ctx, func() bool {
		c = e.plane.Reconciled()
		return !slices.ContainsFunc(ids, func(id catalog.RecordingID) bool {
			r, err := c.Recording(id)
			return err == nil && !r.Stopped && !c.Running(r) && e.whyBlocked(id) == ""
		})
	})
	if err != nil || c.Epoch.Number != e.number {
		return nil, fault.New(fault.Unavailable, "%s is still taking over as leader", e.config.Name)
	}
	return c, nil
}

// usable returns a recording that is stopped or running.
func (e *epoch) usable(ctx context.Context, id catalog.RecordingID) (*catalog.Recording, error) {
	c, err := e.awaitTakeover(ctx, id)
	if err != nil {
		return nil, err
	}
	r, err := c.Recording(id)
	if err == nil && !r.Stopped && !c.Running(r) {
		return nil, fault.New(fault.Blocked, "recording %d is blocked: %s", id, e.whyBlocked(id))
	}
	return r, err
}

// fenced lists the active recordings that have not started in the catalog's epoch.
func fenced(c *catalog.Catalog) []*catalog.Recording {
	return slices.DeleteFunc(slices.Clone(c.Recordings), func(r *catalog.Recording) bool { return r.Stopped || c.Running(r) })
}

// turn is a lock that may be held over a wait for the network. Waiting for a sync.Mutex would stop
// the clock of testing/synctest.
type turn chan struct{}

func (t turn) Lock()   { t <- struct{}{} }
func (t turn) Unlock() { <-t }

func (t turn) TryLock() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}
