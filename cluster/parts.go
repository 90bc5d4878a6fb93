package cluster

import (
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/cursors"
	"github.com/tapedeck/tapedeck/cluster/internal/door/httpapi"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/membership"
	"github.com/tapedeck/tapedeck/cluster/internal/mirror"
	"github.com/tapedeck/tapedeck/cluster/internal/monitor"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/seek"
	"github.com/tapedeck/tapedeck/cluster/internal/segments"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/supply"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// peerReplays is how many replays a member serves to other members at once.
const peerReplays = 128

// buildFirstParts builds what a member needs in order to find its cluster.
func (m *member) buildFirstParts() {
	config := m.config
	m.clock = clock.New(config.Env.WallClock)
	m.self = &peer.Self{
		Name:      config.Name,
		Process:   config.Env.ids().Process(),
		Version:   Version,
		MaxFormat: config.MaxFormat,
		Life:      m.life,
		Dialer: &transport.Dialer{
			Agent: fmt.Sprintf("tapedeck/%s (%s)", Version, config.Name),
			TLS:   m.credentials.PeerTLS(),
			Dial:  m.descriptors.Dialing(config.Env.network().Dial),
		},
	}
	m.calls = peer.NewCalls(m.self)
	m.seat = &bootstrap.Seat{
		Self: m.self, Calls: m.calls, Store: m.store, FS: config.Env.fs(), IDs: config.Env.ids(), Log: m.log,

		DataDir:         config.DataDir,
		Peers:           config.founders(),
		Join:            config.Join,
		Replace:         config.Replace,
		ElectionTimeout: config.ElectionTimeout,
	}
	m.calls.Memory.Answer = m.seat.AnswerMemory
	m.door = &httpapi.Door{
		Self: m.self, Calls: m.calls, Seat: m.seat, Credentials: m.credentials, Descriptors: m.descriptors, Log: m.log,

		Listen:         config.Listen,
		Insecure:       config.Insecure,
		MaxRequestSize: config.MaxRequestSize,
		MaxReplays:     config.MaxReplays,
		Limits:         config.limits(),
	}
}

func (m *member) buildPlane(writeFailed wait.Bell) {
	config := m.config
	m.plane = plane.New(plane.Config{
		Self: m.self.ID(), FS: config.Env.fs(), Store: m.store, Dialer: m.self.Dialer, Clock: m.clock, Log: m.log,

		DataDir:        config.DataDir,
		RunDir:         config.RunDir,
		MaxMessageSize: int(config.MaxMessageSize),
		DiskReserve:    config.DiskReserve,
		CatchUpRate:    config.CatchUpRate,
		ScrubRate:      config.ScrubRate,
		Patience:       rules.PatienceFor(config.ElectionTimeout),

		// The leadership is built after the plane, and before the plane starts.
		Peers: func() []transport.Target { return m.leadership.Sources() },
		Fatal: m.life.End,
		WriteFailed: func(err error) {
			m.log.Error().Err(err).Msg("the leader cannot write; ending its epoch")
			writeFailed.Ring()
		},
	})
	m.openColdHistory()
}

func (m *member) openRaft(floor raftstate.Memory) (err error) {
	m.raft, err = consensus.Open(consensus.Config{
		FS:            m.config.Env.fs(),
		Dir:           bootstrap.RaftDir(m.config.DataDir),
		Self:          raftstate.Server{ID: m.self.ID(), Address: m.self.Address},
		Dial:          m.seat.DialRaft,
		Timeout:       m.config.ElectionTimeout,
		SnapshotEvery: m.config.SnapshotEvery,
		Floor:         floor,
		Applied:       func() catalog.Index { return m.store.Applied().LogIndex() },
		Work:          m.plane.Written,
		Reluctant:     m.isSick,
		Log:           m.log,
		Fatal:         m.life.End,
		Machine: &machine{
			store: m.store, plane: m.plane, credentials: m.credentials, applied: &m.applied, life: m.life, log: m.log,
		},
	})
	return err
}

// isSick may be called before the member has started, since Raft runs by then.
func (m *member) isSick() bool {
	started := m.started.Load()
	return started != nil && started.Leadership.Sick()
}

// buildLastParts builds all that needs Raft and the plane, each part from those before it.
func (m *member) buildLastParts(writeFailed wait.Bell) (httpapi.Parts, error) {
	const ownClientTimeout = 10 * time.Second
	config, ids := m.config, m.config.Env.ids()
	options := client.Options{Timeout: ownClientTimeout, TLS: m.self.Dialer.TLS, Dialer: m.door}
	ownClient, err := client.New([]string{m.self.Address}, options)
	if err != nil {
		return httpapi.Parts{}, err
	}
	m.ownClient = ownClient
	readers := admission.NewSlots(config.MaxReplays)

	m.leadership = &epoch.Leadership{
		Self: m.self, Calls: m.calls, Raft: m.raft, Store: m.store, Applied: &m.applied, Plane: m.plane,
		Clock: m.clock, FS: config.Env.fs(), IDs: ids, Log: m.log, WriteFailed: writeFailed,

		DataDir:        config.DataDir,
		DiskTimeout:    config.DiskTimeout,
		MaxRecordings:  config.MaxRecordings,
		Patience:       rules.PatienceFor(config.ElectionTimeout),
		ContinueOnLoss: config.OnPossibleLoss == ContinueOnLoss,
	}
	m.membership = &membership.Membership{
		Self: m.self, Calls: m.calls, Seat: m.seat, Leadership: m.leadership, Raft: m.raft, Store: m.store,
		Plane: m.plane, Credentials: m.credentials, IDs: ids, Log: m.log, Work: wait.NewBell(),
	}
	files := &segments.Files{
		Self: m.self, Calls: m.calls, Raft: m.raft, Store: m.store, Plane: m.plane, Clock: m.clock, Log: m.log,
	}
	copies := &mirror.Mirror{
		Self: m.self, Store: m.store, Plane: m.plane, Credentials: config.sourceCredentials(), Raft: m.raft,
		Clock: m.clock, IDs: ids, Log: m.log, Files: files,

		MaxRecordings:    config.MaxRecordings,
		MaxChannelSize:   config.MaxChannelSize,
		ReplicationLease: config.ReplicationLease,
	}
	supplier := &supply.Supplier{Calls: m.calls, Leadership: m.leadership, Plane: m.plane, Clock: m.clock}
	resolver := &seek.Resolver{Self: m.self, Calls: m.calls, Leadership: m.leadership, Store: m.store, Plane: m.plane}
	m.buildBackup()
	keeper := &cursors.Keeper{Plane: m.plane, Clock: m.clock}
	watcher := &monitor.Monitor{
		Self: m.self, Calls: m.calls, Seat: m.seat, Credentials: m.credentials, Raft: m.raft, Store: m.store,
		Applied: &m.applied, Plane: m.plane, Clock: m.clock, Leadership: m.leadership, Membership: m.membership,
		Mirror: copies, Cursors: keeper, Replays: readers, Descriptors: m.descriptors, Backup: m.backup,

		DiskTimeout: config.DiskTimeout,
		DiskReserve: config.DiskReserve,
	}
	if m.aeron != nil {
		watcher.Aeron = m.aeron
	}
	offered := &service.Service{
		Self: m.self, Calls: m.calls, Raft: m.raft, Store: m.store, Plane: m.plane, Clock: m.clock, IDs: ids,
		Leadership: m.leadership, Membership: m.membership, Files: files, Mirror: copies, Resolver: resolver,
		Monitor: watcher, Cursors: keeper, Own: ownClient, Readers: readers, PeerReaders: admission.NewSlots(peerReplays),
		Backup: m.backup, Supplier: supplier,

		Settings: service.Settings{
			SegmentSize:      config.SegmentSize,
			MaxRecordings:    config.MaxRecordings,
			MaxChannelSize:   config.MaxChannelSize,
			ReplicationLease: config.ReplicationLease,
			Guarded:          m.credentials.Required(),
		},
	}

	files.Cold = m.coldFiles()
	m.leadership.BeforeServing = m.membership.RaiseFormatAtOnce
	m.leadership.Duties = []func(*epoch.Epoch){
		m.membership.Drive, m.membership.KeepRaisingFormat, m.membership.PaceProducers, copies.RunCopiers,
		(*epoch.Epoch).ReturnToPreferred, (*epoch.Epoch).StopEndingRecordings, m.backup.Lead, files.EnforceLocalLimits,
		epoch.WhilePrimary(
			files.EnforceRetention, (*epoch.Epoch).RollDaily, files.KeepMarking, offered.CheckAeronReceivers,
			supplier.ForgetLapsed,
		),
	}
	m.service = offered
	m.bindAnswers(offered)
	return httpapi.Parts{
		Service: offered, Leadership: m.leadership, Monitor: watcher, Files: files, Raft: m.raft, Store: m.store,
	}, nil
}

// bindAnswers says which part answers each call from another member, or from this one.
func (m *member) bindAnswers(s *service.Service) {
	calls, l := m.calls, m.leadership
	calls.Moved.Answer = m.seat.AnswerMoved
	calls.Ping.Answer = l.AnswerPing
	calls.ExpectLeadership.Answer = l.AnswerExpectLeadership
	calls.Survey.Answer = l.AnswerSurvey
	calls.CopyUpTo.Answer = l.AnswerCopyUpTo
	calls.Digest.Answer = s.Files.AnswerDigest
	calls.Digests.Answer = s.Files.AnswerDigests
	calls.Stage.Answer = s.Files.AnswerStage
	calls.PrepareMove.Answer = s.Files.AnswerPrepareMove
	calls.Detached.Answer = s.Files.AnswerDetached
	calls.SourceViews.Answer = s.Mirror.AnswerSourceViews
	calls.Report.Answer = s.Monitor.AnswerReport
	calls.Readers.Answer = s.AnswerReaders
	calls.StopReaders.Answer = s.AnswerStopReaders

	calls.Index.Answer = epoch.AsLeader(l, epoch.AnswerIndex)
	calls.Join.Answer = epoch.AsLeader(l, m.membership.AnswerJoin)
	calls.Enrol.Answer = epoch.AsLeader(l, m.membership.AnswerEnrol)
	calls.Loss.Answer = epoch.AsLeader(l, m.membership.AnswerLoss)
	calls.Resolve.Answer = epoch.AsLeader(l, s.Resolver.AnswerResolve)
	calls.FindFrames.Answer = epoch.AsLeader(l, s.Resolver.AnswerFindFrames)
	calls.Stored.Answer = epoch.AsLeader(l, s.AnswerStored)
	calls.Moment.Answer = epoch.AsLeader(l, s.Supplier.AnswerMoment)
	calls.Transfer.Answer = epoch.AsLeader(l, s.AnswerTransfer)

	calls.AeronChange.Answer = s.AnswerAeronChange
	calls.AeronJoin.Answer = s.AnswerAeronJoin
	calls.AeronCopy.Answer = s.AnswerAeronCopy
	calls.AeronTruncate.Answer = s.AnswerAeronTruncate
	calls.AeronPurge.Answer = s.AnswerAeronPurge
	calls.AeronTrim.Answer = s.AnswerAeronTrim
	calls.AeronPositions.Answer = epoch.AsLeader(l, service.AnswerAeronPositions)
}
