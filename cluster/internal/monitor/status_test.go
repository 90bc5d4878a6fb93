package monitor_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/transport"
)

// unaskingNetwork gives a member a port that is open already, and keeps it from asking after its seat.
// So a member that is removed does not find out, and runs on.
type unaskingNetwork struct{ port net.Listener }

func (n unaskingNetwork) Listen(string) (net.Listener, error) { return n.port, nil }

func (unaskingNetwork) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := transport.OS().Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return unaskingConn{conn}, nil
}

type unaskingConn struct{ net.Conn }

func (c unaskingConn) Write(data []byte) (int, error) {
	if bytes.HasPrefix(data, []byte("POST "+api.JoinPath)) {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(data)
}

// runMembers runs a cluster until the test ends, and returns the members' addresses.
func runMembers(t *testing.T, names ...string) (addresses []string) {
	config := cluster.DefaultConfig()
	config.DiskReserve = 0
	var ports []net.Listener
	for _, name := range names {
		port, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		ports = append(ports, port)
		addresses = append(addresses, port.Addr().String())
		config.Peers = append(config.Peers, cluster.Peer{Name: name, Address: port.Addr().String()})
	}
	dir := t.TempDir()
	var members sync.WaitGroup
	t.Cleanup(members.Wait)
	for i, name := range names {
		own := config
		own.Name = name
		own.Listen = addresses[i]
		own.DataDir = filepath.Join(dir, name)
		own.RunDir = filepath.Join(dir, "run")
		own.Env.Network = unaskingNetwork{ports[i]}
		members.Go(func() {
			if err := cluster.Run(t.Context(), own); err != nil {
				t.Error(err)
			}
		})
	}
	return addresses
}

func eventually(t *testing.T, attempt func() error) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestARemovedMemberGivesNoStatus(t *testing.T) {
	ctx := t.Context()
	addresses := runMembers(t, "n1", "n2", "n3")
	c, err := client.New(addresses[:2], client.Options{Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	eventually(t, func() error {
		status, err := c.Status(ctx)
		if err == nil && status.Health != client.Healthy {
			return errors.New("the cluster is not healthy")
		}
		return err
	})
	if err := c.RemoveMember(ctx, "n3"); err != nil {
		t.Fatal(err)
	}

	dialer := &transport.Dialer{}
	defer dialer.CloseIdle()
	removed := transport.Target{Address: addresses[2]}
	// It can tell only while the others have a leader, which a busy machine may depose for a moment.
	eventually(t, func() error {
		_, err := transport.Call[client.Status](ctx, dialer, removed, http.MethodGet, api.StatusPath, api.None{})
		switch {
		case err == nil:
			return errors.New("the removed member gives a status")
		case errors.Is(err, fault.Unavailable):
			return nil
		}
		return err
	})
}
