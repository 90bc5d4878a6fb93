// Package datatest tries the Aeron door's recording and replay on real members, which run in the test's process.
package datatest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/transport"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

const patience = 30 * time.Second

var localhost = netip.MustParseAddr("127.0.0.1")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}

func isFree(at netip.AddrPort) bool {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
	return err == nil && conn.Close() == nil
}

type rig struct {
	t       *testing.T
	members []*member
	client  *client.Client
}

// start returns a healthy cluster. adjust may be nil.
func start(t *testing.T, count int, adjust func(*cluster.Config)) *rig {
	t.Helper()
	r := &rig{t: t}
	var peers []cluster.Peer
	var addresses []string
	for i := range count {
		addresses = append(addresses, loopback.ReserveFor(t).String())
		peers = append(peers, cluster.Peer{Name: fmt.Sprintf("n%d", i+1), Address: addresses[i]})
	}
	dir, log := t.TempDir(), &bytes.Buffer{}
	logger := zerolog.New(zerolog.SyncWriter(log)).With().Timestamp().Logger()
	t.Cleanup(func() {
		for _, m := range r.members {
			m.kill()
		}
		if t.Failed() {
			t.Logf("the members' logs:\n%s", log)
		}
	})
	for _, peer := range peers {
		m := &member{config: cluster.DefaultConfig()}
		m.config.Name, m.config.Listen, m.config.Peers = peer.Name, peer.Address, peers
		m.config.DataDir, m.config.RunDir = filepath.Join(dir, peer.Name), filepath.Join(dir, peer.Name+"-run")
		m.config.DiskReserve, m.config.Insecure, m.config.Log = 16<<20, true, logger
		m.config.AeronListen = loopback.ReserveFor(t).String()
		if adjust != nil {
			adjust(&m.config)
		}
		m.door = netip.MustParseAddrPort(m.config.AeronListen)
		m.start()
		r.members = append(r.members, m)
	}
	var err error
	r.client, err = client.New(addresses, client.Options{Timeout: patience})
	must(t, err)
	t.Cleanup(r.client.Close)
	r.awaitHealthy()
	return r
}

// startOnHosts returns three members whose Aeron addresses differ.
func startOnHosts(t *testing.T) *rig {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has every loopback address")
	}
	host := localhost
	return start(t, 3, func(config *cluster.Config) {
		host = host.Next()
		config.AeronListen = netip.AddrPortFrom(host, loopback.ReserveFor(t).Port()).String()
	})
}

func (r *rig) status() client.Status {
	r.t.Helper()
	status, err := r.client.Status(r.t.Context())
	must(r.t, err)
	return status
}

func (r *rig) awaitHealthy() {
	r.t.Helper()
	await(r.t, "a healthy cluster", func() bool {
		status, err := r.client.Status(r.t.Context())
		return err == nil && status.Health == client.Healthy
	})
}

// roles returns the leader and the others.
func (r *rig) roles() (leader *member, followers []*member) {
	r.t.Helper()
	await(r.t, "a leader", func() bool {
		status, err := r.client.Status(r.t.Context())
		at := slices.IndexFunc(r.members, func(m *member) bool { return m.config.Name == status.Leader })
		if err != nil || at < 0 {
			return false
		}
		leader, followers = r.members[at], slices.Delete(slices.Clone(r.members), at, at+1)
		return true
	})
	return leader, followers
}

func (r *rig) describe(id client.RecordingID) client.Recording {
	r.t.Helper()
	recording, err := r.client.Describe(r.t.Context(), id)
	must(r.t, err)
	return recording
}

type member struct {
	config  cluster.Config
	door    netip.AddrPort
	full    atomic.Bool // its disk
	network *network
	ended   chan struct{}
}

func (m *member) start() {
	m.network, m.ended = &network{}, make(chan struct{})
	config := m.config
	config.Env = cluster.Env{Network: m.network, FS: disk{vfs.OS(), &m.full}}
	go func() {
		defer close(m.ended)
		if err := cluster.Run(context.Background(), config); err != nil {
			config.Log.Info().Err(err).Str("member", config.Name).Msg("ended")
		}
	}()
}

// kill relies on a member stopping at once when its listener fails.
func (m *member) kill() {
	m.network.cut(true)
	<-m.ended
}

// disk can be full on demand. It also vouches that no kill was a power loss.
type disk struct {
	vfs.FS
	full *atomic.Bool
}

func (disk) BootID() string        { return "test" }
func (disk) MountID(string) string { return "test" }

func (d disk) Space(dir string) (vfs.Space, error) {
	space, err := d.FS.Space(dir)
	if d.full.Load() {
		space.Free = 12 << 20
	}
	return space, err
}

var errCut = errors.New("the member is cut off")

// network carries a member's TCP. Cutting it leaves the member's Aeron sockets working.
type network struct {
	mu          sync.Mutex
	isCut, dead bool
	listener    net.Listener
	conns       []net.Conn
}

func (n *network) cut(forGood bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isCut, n.dead = true, forGood
	if forGood && n.listener != nil {
		_ = n.listener.Close()
	}
	for _, conn := range n.conns {
		_ = conn.Close()
	}
	n.conns = nil
}

func (n *network) mend() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isCut = false
}

func (n *network) Listen(address string) (_ net.Listener, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dead {
		return nil, errCut
	}
	n.listener, err = transport.OS().Listen(address)
	return listener{n.listener, n}, err
}

func (n *network) Dial(ctx context.Context, address string) (net.Conn, error) {
	return n.adopt(transport.OS().Dial(ctx, address))
}

func (n *network) adopt(conn net.Conn, err error) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if n.isCut {
		_ = conn.Close()
		return nil, errCut
	}
	n.conns = append(n.conns, conn)
	return conn, nil
}

type listener struct {
	net.Listener
	network *network
}

func (l listener) Accept() (net.Conn, error) {
	for {
		if conn, err := l.network.adopt(l.Listener.Accept()); !errors.Is(err, errCut) {
			return conn, err
		}
	}
}
