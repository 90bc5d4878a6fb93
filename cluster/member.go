// Package cluster runs one member of a Tapedeck cluster: it builds the member's parts from a Config,
// starts them and stops them. The parts are in the packages below internal, and
// docs/internals/architecture.md says how they work together.
//
// This package carries no promise across releases. Programs use cluster/client, and tests cluster/clustertest.
package cluster

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/backup"
	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/object"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron"
	"github.com/tapedeck/tapedeck/cluster/internal/door/httpapi"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/membership"
	"github.com/tapedeck/tapedeck/cluster/internal/monitor"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/systemd"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
)

var (
	// ErrRemoved is why a member ends that has been removed from its cluster.
	ErrRemoved = bootstrap.ErrRemoved
	// ErrCopy is why a member ends whose directory is a copy of one that is running elsewhere.
	ErrCopy = bootstrap.ErrCopy

	errStopped = errors.New("the member was asked to stop")
)

// member is one run of a member, and has its parts in the order in which they are built.
type member struct {
	config Config
	log    zerolog.Logger
	life   *wait.Life

	// These are there from the start.
	descriptors *admission.Descriptors
	credentials *access.Credentials
	store       *store.Store
	applied     wait.Broadcast // notified whenever the store has a newer catalog
	clock       *clock.Clock
	self        *peer.Self
	calls       *peer.Calls
	seat        *bootstrap.Seat
	door        *httpapi.Door
	aeron       *aeron.Door   // nil unless aeron_listen is set
	bucket      bucket.Bucket // nil unless the member has a cold store, as is objects
	objects     *object.Store

	// These are nil until the member has a seat.
	plane      *plane.Plane
	raft       *consensus.Node
	leadership *epoch.Leadership
	membership *membership.Membership
	backup     *backup.Keeper
	ownClient  *client.Client
	service    *service.Service

	// started is set once the member takes all requests.
	started atomic.Pointer[monitor.Monitor]
}

// Run runs a member until ctx ends, then hands leadership over, syncs everything and returns nil.
// After ErrRemoved or ErrCopy, running it again does not help.
func Run(ctx context.Context, config Config) error {
	if err := config.check(); err != nil {
		return err
	}
	for {
		err := newMember(ctx, config).runOnce(ctx)
		if !errors.Is(err, systemd.ErrStartingOver) {
			return err
		}
	}
}

func newMember(ctx context.Context, config Config) *member {
	return &member{config: config, log: config.Log.With().Str("member", config.Name).Logger(), life: wait.NewLife(ctx)}
}

func (m *member) runOnce(ctx context.Context) (err error) {
	config := m.config
	defer m.life.End(nil)
	m.credentials, err = config.loadCredentials()
	if err != nil {
		return err
	}
	m.bucket, err = config.openColdStore()
	if err != nil {
		return err
	}
	if m.bucket != nil {
		m.objects = object.NewStore(m.bucket)
	}
	m.descriptors = admission.NewDescriptors(vfs.FileLimit, m.log)
	defer m.descriptors.Close()
	// Every part gets this filesystem, so none of them ever sees a lack of descriptors.
	m.config.Env.FS = vfs.Patient(config.Env.fs(), func(cause error) (keepWaiting bool) {
		m.descriptors.Relieve(cause)
		return ctx.Err() == nil && !m.life.Ended()
	})
	options := store.StoreOptions{FS: m.config.Env.fs(), RebuildCatalog: true, OnFailure: m.life.End}
	m.store, err = store.OpenStore(config.DataDir, options)
	if err != nil {
		return err
	}
	m.credentials.FollowCatalog(m.store.Applied())
	return errors.Join(m.run(ctx), m.store.Close())
}

func (m *member) run(ctx context.Context) error {
	m.buildFirstParts()
	defer m.self.Dialer.CloseIdle()
	if err := m.seat.LoadIdentity(); err != nil {
		return err
	}
	if err := m.listenForAeron(ctx); err != nil {
		return err
	}
	listeners, err := m.listen()
	if err != nil {
		m.closeAeron()
		return err
	}
	m.door.Serve(listeners...)
	// Idle connections stand for the certificate that they were made with, so they go when it changes.
	m.life.Go(func() { m.credentials.FollowFiles(m.life.Context(), m.log, m.self.Dialer.CloseIdle) })
	m.life.Go(m.seat.WarnOfMismatches)
	m.life.Go(func() { m.reportToSystemd(ctx) })

	// A member that is still starting has nothing to hand over, and so stops at once.
	stopWatching := context.AfterFunc(ctx, func() { m.life.End(errStopped) })
	if err := m.start(); err != nil {
		m.life.End(err)
	}
	stopWatching()

	select {
	case <-m.life.Context().Done():
	case <-ctx.Done():
		m.self.BeginStopping()
		if m.started.Load() != nil {
			m.leadership.StepDown()
		}
		m.life.End(errStopped)
	}
	return m.stop(ctx)
}

// stop closes a member whose life has ended, and returns why it did, unless it was asked to.
func (m *member) stop(ctx context.Context) error {
	cause := context.Cause(m.life.Context())
	switch {
	case errors.Is(cause, errStopped):
		defer m.log.Info().Str("reason", cause.Error()).Msg("stopped")
		return m.close(true)
	case errors.Is(cause, ErrRemoved) || errors.Is(cause, ErrCopy):
		return errors.Join(cause, m.close(true))
	}

	m.log.Debug().Err(cause).Msg("stopping at once")
	closed := make(chan error, 1)
	go func() { closed <- m.close(false) }()
	select {
	case err := <-closed:
		m.log.Debug().Err(err).Msg("closed after the failure") // the cause says more
		if errors.Is(cause, consensus.ErrOverwritten) && m.membership != nil {
			m.membership.ReportLostEntries(ctx)
		}
	case <-time.After(m.config.DiskTimeout): // closing needs the disk, which may be what has failed
	}
	return cause
}

// close waits for every goroutine. If clean, it also syncs everything and records that.
func (m *member) close(clean bool) (err error) {
	m.closeAeron()
	if m.ownClient != nil {
		m.ownClient.Close()
	}
	m.door.Close()
	if m.raft != nil {
		err = m.raft.Close()
	}
	m.life.Wait()
	if m.plane == nil {
		return err
	}
	err = errors.Join(err, m.plane.Close(clean))
	if clean && m.plane.Reconciled() != nil {
		// A backup that was taken during this run is then behind the directory, and can be told from it.
		err = errors.Join(err, m.seat.Lineage().CountStart())
	}
	return err
}
