// Package cluster runs one member of a Tapedeck cluster.
//
// Raft carries the catalog and never a payload. Its leader opens an epoch, finds out where each
// recording ends, and then leads the data plane too. docs/architecture.md gives the rules.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/space"
	"github.com/tapedeck/tapedeck/cluster/internal/systemd"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// member is one running process of a cluster.
type member struct {
	config  Config
	log     zerolog.Logger
	address string // where the others reach it
	dialer  *transport.Dialer
	store   *store.Store

	clock   *clock.Clock
	process string // see api.Hello

	credentials *credentials
	formerPeers formerPeers
	// waitingCopy is set while a directory that may have gone back in time waits to hear from the others.
	waitingCopy atomic.Pointer[memory]

	// ctx ends when the member is to stop at once. Its cause says why.
	ctx     context.Context
	fail    context.CancelCauseFunc
	workers sync.WaitGroup

	identity atomic.Pointer[identity]
	// lineage, raft and plane are set before ready is closed, and never again.
	lineage *ledger.Lineage
	raft    *consensus.Node
	plane   *plane.Plane
	ready   chan struct{}

	epoch        atomic.Pointer[epoch] // the one that this member leads
	epochChanged wait.Broadcast
	handedAt     atomic.Pointer[time.Time] // when a leader last chose this member to succeed it
	stopping     atomic.Bool
	writeFailed  wait.Bell
	applied      wait.Broadcast // the stored catalog has changed

	replaySlots                  chan struct{} // the common ones of readerSlots, for the metrics
	readerSlots, peerReplaySlots *admission.Slots
	activity                     activity
}

var (
	errStopped = errors.New("the member was asked to stop")
	// ErrRemoved is why a member ends that has been removed from its cluster.
	ErrRemoved = errors.New("this member was removed from its cluster")
	// ErrCopy is why a member ends whose directory is a copy of one that is running elsewhere.
	ErrCopy = errors.New("this data directory is a copy of a running member's")
)

// Run runs a member until ctx ends, then hands leadership over, syncs everything and returns nil.
// After ErrRemoved or ErrCopy, running it again does not help.
func Run(ctx context.Context, config Config) error {
	if err := config.check(); err != nil {
		return err
	}
	for {
		if err := runOnce(ctx, config); !errors.Is(err, systemd.ErrStartingOver) {
			return err
		}
	}
}

func runOnce(ctx context.Context, config Config) error {
	m := &member{
		config: config, log: config.Log.With().Str("member", config.Name).Logger(),
		dialer: &transport.Dialer{Agent: fmt.Sprintf("tapedeck/%s (%s)", Version, config.Name), Dial: config.Env.network().Dial},
		clock:  clock.New(config.Env.WallClock), process: config.Env.ids().Process(),
		ready: make(chan struct{}), writeFailed: wait.NewBell(),
		replaySlots: make(chan struct{}, config.MaxReplays), peerReplaySlots: admission.NewSlots(make(chan struct{}, peerReplays)),
	}
	m.readerSlots = admission.NewSlots(m.replaySlots)
	m.ctx, m.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	defer m.fail(nil)
	defer m.dialer.CloseIdle()
	var err error
	if m.credentials, err = loadCredentials(config, m.dialer); err != nil {
		return err
	}
	if m.store, err = store.OpenStore(config.DataDir, store.StoreOptions{FS: config.Env.fs(), RebuildCatalog: true, OnFailure: m.fail}); err != nil {
		return err
	}
	m.credentials.followCatalog(m.store.Applied())
	return errors.Join(m.run(ctx), m.store.Close())
}

func (m *member) run(ctx context.Context) error {
	id, err := loadIdentity(m.config.Env, m.config.DataDir, m.config.Name, m.store)
	if err != nil {
		return err
	}
	m.identity.Store(&id)
	server, err := m.listen()
	if err != nil {
		return err
	}

	m.workers.Go(m.keepCredentials)
	m.workers.Go(m.warnOfMismatches)
	m.workers.Go(func() { m.reportToSystemd(ctx) })

	stopStarting := context.AfterFunc(ctx, func() { m.fail(errStopped) })
	if err := m.start(); err != nil {
		m.fail(err)
	}
	stopStarting()
	select {
	case <-m.ctx.Done():
	case <-ctx.Done():
		m.stepDown()
		m.fail(errStopped)
	}

	cause := context.Cause(m.ctx)
	unseated := errors.Is(cause, ErrRemoved) || errors.Is(cause, ErrCopy)
	orderly := unseated || errors.Is(cause, errStopped)
	if !orderly {
		m.log.Debug().Err(cause).Msg("stopping at once")
	}
	closed := make(chan error, 1)
	go func() { closed <- m.close(server, orderly) }()
	if unseated {
		return errors.Join(cause, <-closed)
	}
	if orderly {
		defer m.log.Info().Str("reason", cause.Error()).Msg("stopped")
		return <-closed
	}
	select {
	case err := <-closed:
		m.log.Debug().Err(err).Msg("closed after the failure") // the cause says more
		if errors.Is(cause, consensus.ErrOverwritten) {
			m.reportLostEntries(ctx)
		}
	case <-time.After(m.config.DiskTimeout): // closing needs the disk, which may be what failed
	}
	return cause
}

func (m *member) close(server *server, clean bool) (err error) {
	server.close()
	if m.raft != nil {
		err = m.raft.Close()
	}
	m.workers.Wait()
	if m.plane != nil {
		err = errors.Join(err, m.plane.Close(clean))
	}
	if clean && m.plane != nil && m.plane.Reconciled() != nil {
		err = errors.Join(err, m.lineage.CountStart()) // a backup from this run then names another file
	}
	return err
}

func (m *member) id() catalog.MemberID { return m.identity.Load().Member }

func (m *member) self() transport.Identity {
	id := m.identity.Load()
	return transport.Identity{Cluster: id.Cluster, Member: id.Member}
}

// start finds or founds the member's cluster, and sets its goroutines going.
func (m *member) start() error {
	if err := m.checkAddressedCluster(); err != nil {
		return err
	}
	err := m.open()
	if errors.Is(err, errRaftDamaged) {
		if err = m.becomeNewcomer(err); err == nil {
			err = m.open()
		}
	}
	if err != nil {
		return err
	}
	if m.store.Rebuilding() {
		m.log.Warn().Msg("the catalog was damaged; rebuilding it from the Raft log before touching any segment")
		m.workers.Go(func() { m.startPlaneOnceCurrent(ledger.Suspect) })
	} else if standing := m.lineage.Standing(); standing != ledger.Trusted {
		m.workers.Go(func() { m.startPlaneOnceCurrent(standing) })
	} else if err := m.plane.Start(m.ctx, ledger.Trusted); err != nil {
		return err
	}
	close(m.ready)
	m.waitingCopy.Store(nil)
	for _, work := range []func(){
		m.keepLeading, m.keepFollowing, m.keepTime, m.watchDisk, m.keepHeadroom, m.keepStanding, m.keepCatalogInformed,
	} {
		m.workers.Go(work)
	}
	m.log.Info().Str("id", string(m.id())).Str("cluster", string(m.self().Cluster)).Str("address", m.address).Str("version", Version).Msg("serving")
	return nil
}

var errRaftDamaged = errors.New("the Raft state is damaged")

func (m *member) open() error {
	if id := m.identity.Load(); id.Cluster == "" || id.Joining {
		if err := m.enterCluster(); err != nil {
			return err
		}
	}
	stored, err := consensus.Inspect(m.config.Env.fs(), raftDir(m.config.DataDir))
	if errors.Is(err, fault.Damaged) {
		return fmt.Errorf("%w: %w", errRaftDamaged, err)
	} else if err != nil {
		return err
	}
	floor, err := m.checkLineage(stored)
	if err != nil {
		return err
	}
	m.plane = plane.New(plane.Config{
		Self: m.id(), FS: m.config.Env.fs(), DataDir: m.config.DataDir, RunDir: m.config.RunDir,
		Store: m.store, Dialer: m.dialer, Clock: m.clock, Peers: m.sources,
		MaxMessageSize: int(m.config.MaxMessageSize), DiskReserve: m.config.DiskReserve,
		CatchUpRate: m.config.CatchUpRate, ScrubRate: m.config.ScrubRate,
		Fatal: m.fail, WriteFailed: m.onWriteFailed, Log: m.log,
	})
	m.raft, err = consensus.Open(consensus.Config{
		FS: m.config.Env.fs(), Dir: raftDir(m.config.DataDir), Self: raftstate.Server{ID: m.id(), Address: m.address}, Machine: machine{m},
		Timeout: m.config.ElectionTimeout, SnapshotEvery: m.config.SnapshotEvery, Log: m.log, Fatal: m.fail,
		Dial: m.dialRaft, Floor: floor, Applied: func() catalog.Index { return m.store.Applied().Index },
	})
	if errors.Is(err, fault.Damaged) {
		return fmt.Errorf("%w: %w", errRaftDamaged, err)
	}
	return err
}

// startPlaneOnceCurrent waits until a catalog that was rebuilt, or may have gone back in time, has
// reached the leader's. Before that it could disown good segments, or lack a fence.
func (m *member) startPlaneOnceCurrent(atBest ledger.Standing) {
	for wait.Sleep(m.ctx, 50*time.Millisecond) {
		ctx, cancel := context.WithTimeout(m.ctx, time.Second)
		err := m.awaitLeadersCatalog(ctx)
		cancel()
		if err != nil {
			continue
		}
		if !m.checkKnownStart(m.store.Applied().Members[m.id()].Start) {
			return
		}
		if err = m.plane.Start(m.ctx, atBest); err == nil {
			err = m.lineage.Settle(atBest)
		}
		if err != nil {
			m.fail(err)
		}
		return
	}
}

func (m *member) awaitLeadersCatalog(ctx context.Context) error {
	if m.raft.State().Leading {
		return m.raft.Barrier(ctx)
	}
	index, err := askLeader[catalog.Index](ctx, m, api.IndexPath, api.None{})
	return cmp.Or(err, m.applied.Await(ctx, func() bool { return m.store.Applied().Index >= index }))
}

func (m *member) keepHeadroom() {
	catalogFile := filepath.Join(m.config.DataDir, "catalog.db")
	raftLog := filepath.Join(raftDir(m.config.DataDir), "raft.db")
	space.KeepHeadroom(m.ctx, m.config.Env.fs(), catalogFile, raftLog)
}
