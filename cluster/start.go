package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/door/httpapi"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/space"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// listen opens the member's port and socket, and so settles its address.
func (m *member) listen() ([]net.Listener, error) {
	port, err := m.config.Env.network().Listen(m.config.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; free the address or choose another with --listen", err)
	}
	bound, isTCP := port.Addr().(*net.TCPAddr)
	if secure := m.credentials.ServerTLS(); secure != nil {
		port = transport.ListenTLS(port, secure)
	} else if isTCP && !bound.IP.IsLoopback() {
		m.log.Warn().Str("listen", m.config.Listen).
			Msg("insecure: anyone who can reach this port can read and delete every recording")
	}

	address := m.config.address()
	if strings.HasSuffix(address, ":0") {
		address = port.Addr().String()
	}
	if err := peer.CheckAddress("advertise", address); err != nil {
		return nil, errors.Join(err, port.Close())
	}
	m.self.Address = address
	m.self.Dialer.From = address

	if m.config.Socket == "" {
		return []net.Listener{port}, nil
	}
	socket, err := httpapi.ListenUnix(m.config.Socket)
	if err != nil {
		return nil, errors.Join(err, port.Close())
	}
	return []net.Listener{port, socket}, nil
}

// start finds or founds the member's cluster, builds its other parts, and sets their goroutines going.
func (m *member) start() error {
	writeFailed := wait.NewBell()
	err := m.seat.Take(func(floor raftstate.Memory) error {
		m.buildPlane(writeFailed)
		return m.openRaft(floor)
	})
	if err != nil {
		return err
	}
	parts, err := m.buildLastParts(writeFailed)
	if err != nil {
		return err
	}
	if err := m.startPlane(); err != nil {
		return err
	}
	m.seat.Occupy(m.raft)
	if err := m.openAeron(parts.Service); err != nil {
		return err
	}
	m.door.Open(parts)
	m.started.Store(parts.Monitor)

	m.life.Go(m.leadership.KeepLeading)
	m.life.Go(m.leadership.KeepFollowing)
	m.life.Go(m.leadership.ReplaceSilentLeaders)
	m.life.Go(m.leadership.KeepTime)
	m.life.Go(m.leadership.Watch)
	m.life.Go(m.seat.Keep)
	m.life.Go(m.membership.KeepCatalogInformed)
	m.life.Go(m.keepHeadroom)
	m.life.Go(m.backup.Watch)
	m.log.Info().Str("id", string(m.self.ID())).Str("cluster", string(m.self.Cluster())).
		Str("address", m.self.Address).Str("version", Version).Msg("serving")
	return nil
}

// startPlane recovers the recordings' files now if the stored catalog can be believed. A catalog that
// was rebuilt, or may have gone back in time, could disown good segments or lack a fence, so the plane
// then starts only once it has reached the leader's.
func (m *member) startPlane() error {
	standing := m.seat.Lineage().Standing()
	if m.store.Rebuilding() {
		m.log.Warn().Msg("the catalog was damaged; rebuilding it from the Raft log before touching any segment")
		standing = ledger.Suspect
	}
	if standing == ledger.Trusted {
		return m.plane.Start(m.life.Context(), standing)
	}
	m.life.Go(func() {
		if err := m.startPlaneOnceCurrent(standing); err != nil {
			m.life.End(err)
		}
	})
	return nil
}

func (m *member) startPlaneOnceCurrent(atBest ledger.Standing) error {
	for wait.Sleep(m.life.Context(), 50*time.Millisecond) {
		ctx, cancel := context.WithTimeout(m.life.Context(), time.Second)
		err := m.leadership.AwaitLeadersCatalog(ctx)
		cancel()
		if err != nil {
			continue
		}
		if !m.seat.CheckKnownStart(m.store.Applied().Members[m.self.ID()].Start) {
			return nil // the member is starting over
		}
		if err := m.plane.Start(m.life.Context(), atBest); err != nil {
			return err
		}
		return m.seat.Lineage().Settle(atBest)
	}
	return nil
}

func (m *member) keepHeadroom() {
	catalogFile := filepath.Join(m.config.DataDir, "catalog.db")
	raftFile := filepath.Join(bootstrap.RaftDir(m.config.DataDir), "raft.db")
	space.KeepHeadroom(m.life.Context(), m.config.Env.fs(), catalogFile, raftFile)
}
