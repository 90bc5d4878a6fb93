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
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/signal"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/transport"
)

// member is one running process of a cluster.
type member struct {
	config  Config
	log     zerolog.Logger
	address string // where the others reach it
	dialer  *transport.Dialer
	store   *archive.Store

	credentials *credentials

	// ctx ends when the member is to stop at once. Its cause says why.
	ctx     context.Context
	fail    context.CancelCauseFunc
	workers sync.WaitGroup

	identity atomic.Pointer[identity]
	// raft and plane are set before ready is closed, and never again.
	raft  *consensus.Node
	plane *plane.Plane
	ready chan struct{}

	epoch        atomic.Pointer[epoch] // the one that this member leads
	epochChanged signal.Broadcast
	handedAt     atomic.Pointer[time.Time] // when a leader last chose this member to succeed it
	stopping     atomic.Bool
	writeFailed  signal.Bell
	applied      signal.Broadcast // the stored catalog has changed

	replaySlots                  chan struct{} // the common ones of readerSlots, for the metrics
	readerSlots, peerReplaySlots *admission.Slots
	activity                     activity
}

var (
	errStopped = errors.New("the member was asked to stop")
	errRemoved = errors.New("this member was removed from the cluster")
)

// Run runs a member until ctx ends, then hands leadership over, syncs everything and returns nil.
// It also returns nil if the member is removed from its cluster meanwhile.
func Run(ctx context.Context, config Config) error {
	if err := config.check(); err != nil {
		return err
	}
	m := &member{
		config: config, log: config.Log.With().Str("member", config.Name).Logger(),
		dialer: &transport.Dialer{Agent: fmt.Sprintf("tapedeck/%s (%s)", Version, config.Name)},
		ready:  make(chan struct{}), writeFailed: signal.NewBell(),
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
	if m.store, err = archive.OpenStore(config.DataDir, archive.StoreOptions{RebuildCatalog: true, OnFailure: m.fail}); err != nil {
		return err
	}
	return errors.Join(m.run(ctx), m.store.Close())
}

func (m *member) run(ctx context.Context) error {
	id, err := loadIdentity(m.config.DataDir, m.config.Name, m.store)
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
	orderly := errors.Is(cause, errStopped) || errors.Is(cause, errRemoved)
	if !orderly {
		m.log.Debug().Err(cause).Msg("stopping at once")
	}
	closed := make(chan error, 1)
	go func() { closed <- m.close(server, orderly) }()
	if orderly {
		defer m.log.Info().Str("reason", cause.Error()).Msg("stopped")
		return <-closed
	}
	select {
	case err := <-closed:
		m.log.Debug().Err(err).Msg("closed after the failure") // the cause says more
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
		m.workers.Go(m.startPlaneOnceRebuilt)
	} else if err := m.plane.Start(m.ctx, false); err != nil {
		return err
	}
	close(m.ready)
	for _, work := range []func(){m.keepLeading, m.keepFollowing, m.watchDisk, m.keepHeadroom, m.keepStanding} {
		m.workers.Go(work)
	}
	m.log.Info().Str("id", string(m.id())).Str("cluster", string(m.self().Cluster)).Str("address", m.address).Str("version", Version).Msg("serving")
	return nil
}

var errRaftDamaged = errors.New("the Raft state is damaged")

func (m *member) open() (err error) {
	if id := m.identity.Load(); id.Cluster == "" || id.Joining {
		if err := m.enterCluster(); err != nil {
			return err
		}
	}
	m.plane = plane.New(plane.Config{
		Self: m.id(), DataDir: m.config.DataDir, RunDir: m.config.RunDir, Store: m.store, Dialer: m.dialer, Peers: m.sources,
		MaxMessageSize: int(m.config.MaxMessageSize), DiskReserve: m.config.DiskReserve,
		CatchUpRate: m.config.CatchUpRate, ScrubRate: m.config.ScrubRate,
		Fatal: m.fail, WriteFailed: m.onWriteFailed, Log: m.log,
	})
	m.raft, err = consensus.Open(consensus.Config{
		Dir: raftDir(m.config.DataDir), Self: consensus.Server{ID: m.id(), Address: m.address}, Machine: machine{m},
		Timeout: m.config.ElectionTimeout, SnapshotEvery: m.config.SnapshotEvery, Log: m.log, Fatal: m.fail,
		Dial: func(ctx context.Context, to consensus.Server) (net.Conn, error) {
			conn, err := m.dialer.Open(ctx, m.target(to), api.RaftPath)
			if err != nil {
				return nil, err
			}
			return conn.Raw(), nil
		},
	})
	if errors.Is(err, fault.Damaged) {
		return fmt.Errorf("%w: %w", errRaftDamaged, err)
	}
	return err
}

// startPlaneOnceRebuilt waits until the new catalog has reached the leader's, and so is no older
// than any segment here.
func (m *member) startPlaneOnceRebuilt() {
	for signal.Sleep(m.ctx, 50*time.Millisecond) {
		ctx, cancel := context.WithTimeout(m.ctx, time.Second)
		err := m.awaitLeadersCatalog(ctx)
		cancel()
		if err == nil {
			if err := m.plane.Start(m.ctx, true); err != nil {
				m.fail(err)
			}
			return
		}
	}
}

func (m *member) awaitLeadersCatalog(ctx context.Context) error {
	if m.raft.State().Leading {
		return m.raft.Barrier(ctx)
	}
	index, err := askLeader[catalog.Index](ctx, m, api.IndexPath, api.None{})
	return cmp.Or(err, m.applied.Await(ctx, func() bool { return m.store.Catalog().Index >= index }))
}
