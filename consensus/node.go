// Package consensus replicates a state machine with hashicorp/raft, and keeps that library and its
// sharp edges from the rest of Tapedeck.
package consensus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/grid"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	defaultTimeout       = 250 * time.Millisecond
	defaultSnapshotEvery = 1024
	snapshotCheck        = 500 * time.Millisecond
)

// Config describes one member's node.
type Config struct {
	// FS holds Dir. Nil means the real filesystem.
	FS vfs.FS
	// Dir holds raft.db and snapshots/, made by Create or Reseed.
	Dir  string
	Self raftstate.Server
	// Dial connects to another member's Accept, and must check that it reached that very member.
	// Its connections may be Doubters.
	Dial    func(ctx context.Context, to raftstate.Server) (net.Conn, error)
	Machine StateMachine
	// Timeout is the heartbeat, election and lease timeout. Zero means 250 ms.
	Timeout time.Duration
	// SnapshotEvery is how many entries lie between snapshots, and how many are kept behind one.
	// Snapshots of several megabytes lie further apart, in proportion. Zero means 1024.
	SnapshotEvery int
	// Floor is for a directory that may have gone back in time, and is the most that it can have
	// forgotten. The node votes in no term up to the floor's, and for no log behind the floor's.
	Floor raftstate.Memory
	// Applied, if set, returns the newest entry that the state machine reflects, across restarts. It must never block.
	Applied func() catalog.Index
	// Work, if set, returns a count that moves while the member is busy, and must never block. A leader at rest
	// sends fewer heartbeats.
	Work func() int64
	// Reluctant, if set, must never block. While it returns true, the node lets others stand for election
	// first: its timer starts one only after four timeouts without a leader. It votes as ever, and it stands
	// at once for Campaign or a Transfer.
	Reluctant func() bool
	Log       zerolog.Logger
	// Fatal is called at most once, on a goroutine of its own, when the store has failed. The node
	// has stopped by then, and must still be closed.
	Fatal func(error)
}

// Node is a running member of a Raft cluster. Its methods may be called concurrently.
type Node struct {
	config  Config
	opened  time.Time
	log     *logger
	store   *store
	streams *streams
	network *network
	raft    atomic.Pointer[raft.Raft] // nil only while Open runs

	ctx      context.Context // ends when the node stops
	cancel   context.CancelFunc
	stopped  chan struct{} // closed with ctx, in the type that Raft's futures want
	stopOnce sync.Once
	shutdown raft.Future
	close    func() error
	workers  sync.WaitGroup

	committed chan struct{} // followers have yet to hear of a commit
	changed   atomic.Pointer[chan struct{}]

	reloading    sync.Mutex // makes reading and replacing the library's settings one step
	contact      contact
	campaignedIn atomic.Uint64 // the term that this member last set out to end with Campaign
}

// Open checks the state in the directory and starts a node on it. It never creates state. A missing
// or damaged file is fault.Damaged and one from a later release is fault.NewerFormat; either way
// nothing is touched.
func Open(config Config) (*Node, error) {
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.SnapshotEvery = cmp.Or(config.SnapshotEvery, defaultSnapshotEvery)
	if err := checkServer(config.Self); err != nil {
		return nil, err
	}
	n := &Node{
		config: config, opened: time.Now(), log: newLogger(config.Log),
		stopped: make(chan struct{}), committed: make(chan struct{}, 1),
	}
	settings := n.raftConfig()
	if err := raft.ValidateConfig(settings); err != nil || config.SnapshotEvery < 0 {
		return nil, fault.New(fault.Invalid,
			"Raft needs a timeout of over 5ms and a positive snapshot interval, not %s and %d",
			config.Timeout, config.SnapshotEvery)
	}
	var err error
	if n.store, err = openStore(cmp.Or(config.FS, vfs.OS()), config.Dir, config.Machine.Restore); err != nil {
		return nil, err
	}
	if err := n.store.forfeitVotes(config.Floor.Term); err != nil {
		return nil, errors.Join(err, n.store.close())
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.close = sync.OnceValue(n.release)
	n.changed.Store(new(make(chan struct{})))
	n.streams = &streams{
		ctx: n.ctx, self: config.Self, dial: config.Dial, dialTimeout: max(4*config.Timeout, time.Second),
		inbound: make(chan net.Conn), heard: map[catalog.MemberID]string{}, waiting: map[*dialledConn]time.Time{},
	}
	n.network = newNetwork(n)
	if err := n.start(settings); err != nil {
		_ = n.Close()
		return nil, fmt.Errorf("start Raft in %s: %w", config.Dir, err)
	}
	voters := slices.DeleteFunc(n.Servers(), func(s raftstate.Server) bool { return !s.Voter })
	if len(voters) == 1 && voters[0].ID == config.Self.ID {
		_ = n.Campaign() // if this fails, the timer does the same a little later
	}
	return n, nil
}

func (n *Node) raftConfig() *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID = raft.ServerID(n.config.Self.ID)
	c.Logger = n.log
	c.HeartbeatTimeout, c.ElectionTimeout = n.config.Timeout, n.config.Timeout
	c.LeaderLeaseTimeout = n.config.Timeout - time.Nanosecond // or skipHeartbeatTimers would be refused
	c.CommitTimeout = 2 * time.Second                         // a last resort behind announceCommits, and a cost when idle
	c.MaxAppendEntries = 256
	c.BatchApplyCh = true
	c.ShutdownOnRemove = false
	c.NoLegacyTelemetry = true
	c.NoSnapshotRestoreOnStart = true // openStore does it, and keeps the error
	c.TrailingLogs = uint64(n.config.SnapshotEvery)
	// takeSnapshots decides instead: Raft's own test is always true while the log is empty.
	c.SnapshotThreshold, c.SnapshotInterval = math.MaxUint64, 24*time.Hour
	return c
}

// reload changes a setting of the running library.
func (n *Node) reload(change func(*raft.ReloadableConfig)) {
	r := n.raft.Load()
	if r == nil {
		return
	}
	n.reloading.Lock()
	defer n.reloading.Unlock()
	settings := r.ReloadableConfig()
	change(&settings)
	_ = r.ReloadConfig(settings) // it refuses only a timeout below the lease
}

func (n *Node) start(settings *raft.Config) error {
	n.store.changed, n.store.failed = n.notify, n.fail
	n.store.wrote = n.fitElectionTime
	machine := machineAdapter{machine: n.config.Machine, applied: n.announceCommit, failed: n.fail}
	r, err := raft.NewRaft(settings, machine, n.store, n.store, n.store, n.network)
	if err != nil {
		return err
	}
	n.raft.Store(r)
	n.store.running.Store(true)
	// The filter serves as a callback, since a channel would either drop events or block Raft.
	r.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		switch o.Data.(type) {
		case raft.RaftState, raft.LeaderObservation:
			n.notify()
		}
		return false
	}))
	n.workers.Go(func() { n.log.run(n.ctx) })
	n.workers.Go(n.network.receive)
	n.workers.Go(n.announceCommits)
	n.workers.Go(n.takeSnapshots)
	return nil
}

// Accept takes over a connection that another member made with Config.Dial. It returns at once.
func (n *Node) Accept(conn net.Conn) { n.streams.offer(conn) }

// Close stops the node. It waits for the disk and the state machine, and never for a peer.
func (n *Node) Close() error { return n.close() }

func (n *Node) release() error {
	n.stop()
	if n.shutdown != nil {
		_ = n.shutdown.Error()
	}
	n.workers.Wait()
	n.stopListening()
	return n.store.close()
}

// stop begins the shutdown without waiting, and reports whether this call was the first.
func (n *Node) stop() (first bool) {
	n.stopOnce.Do(func() {
		first = true
		if r := n.raft.Load(); r != nil {
			n.shutdown = r.Shutdown()
		}
		_ = n.network.Close()
		n.cancel()
		close(n.stopped)
	})
	return first
}

func (n *Node) fail(err error) {
	if n.stop() && n.config.Fatal != nil {
		go n.config.Fatal(err)
	}
}

// State never waits for Raft's main loop or the disk.
func (n *Node) State() raftstate.State {
	r := n.raft.Load()
	for {
		term := n.store.term.Load()
		state := raftstate.State{Term: raftstate.Term(term), Leading: r.State() == raft.Leader && n.ctx.Err() == nil}
		address, _ := r.LeaderWithID()
		if leader := serverAt(address); state.Leading {
			state.Leader = n.config.Self
		} else if leader.ID != n.config.Self.ID {
			state.Leader = leader
		}
		state.Leader.Voter = state.Leader.ID != ""
		lastIndex, lastTerm := n.store.last()
		state.LastIndex, state.LastTerm = catalog.Index(lastIndex), raftstate.Term(lastTerm)
		if n.store.term.Load() == term { // or the role may be another term's
			return state
		}
	}
}

// is reports whether the node has the role in the term.
func (n *Node) is(role raft.RaftState, term uint64) bool {
	r := n.raft.Load()
	return r != nil && r.CurrentTerm() == term && r.State() == role && n.store.term.Load() == term
}

// Changed is closed at the next change of term, leader, role or configuration, and when the leader falls
// silent. Fetch it before reading State, Servers or Silent.
func (n *Node) Changed() <-chan struct{} { return *n.changed.Load() }

func (n *Node) notify() { close(*n.changed.Swap(new(make(chan struct{})))) }

// Servers returns the newest configuration, which may be uncommitted unless a Barrier has followed
// it. It never waits for the disk.
func (n *Node) Servers() raftstate.Servers { return slices.Clone(n.store.servers()) }

// Stalled is how long the oldest unfinished write to the store has been running. A leader whose disk
// hangs keeps sending heartbeats, so only a watchdog can depose it.
func (n *Node) Stalled() time.Duration { return n.store.stalled() }

func (n *Node) takeSnapshots() {
	r := n.raft.Load()
	for taken := uint64(0); ; {
		select {
		case <-time.After(grid.Until(snapshotCheck)):
		case <-n.ctx.Done():
			return
		}
		applied := r.AppliedIndex()
		if !n.store.snapshotDue(applied, taken, uint64(n.config.SnapshotEvery)) {
			continue
		}
		if err := r.Snapshot().Error(); err == nil {
			taken = applied
		} else if n.ctx.Err() == nil {
			n.log.saySeldom(zerolog.InfoLevel, "the Raft log was not compacted; trying again", "error", err)
		}
	}
}
