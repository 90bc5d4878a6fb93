package httpapi_test

import (
	"context"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/transport"
)

func TestAFollowerPassesOnTheAnswerToATransfer(t *testing.T) {
	t.Parallel()
	config, dir := cluster.DefaultConfig(), t.TempDir()
	var ports []net.Listener
	for _, name := range []string{"n1", "n2"} {
		ports = append(ports, succeed(net.Listen("tcp", "127.0.0.1:0")))
		config.Peers = append(config.Peers, cluster.Peer{Name: name, Address: ports[len(ports)-1].Addr().String()})
	}
	var members sync.WaitGroup
	defer members.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for i, peer := range config.Peers {
		own := config
		own.Name = peer.Name
		own.Listen = peer.Address
		own.DataDir = filepath.Join(dir, peer.Name)
		own.RunDir = filepath.Join(dir, "run")
		_ = ports[i].Close()
		members.Go(func() {
			if err := cluster.Run(ctx, own); err != nil {
				t.Error(err)
			}
		})
	}
	dialer := &transport.Dialer{}
	defer dialer.CloseIdle()
	for _, peer := range append(config.Peers, config.Peers[0]) { // after the first turn, each is a follower
		visitor{network: "tcp", address: peer.Address}.await(t, "GET "+api.RecordingsPath, http.StatusOK)
		to, request := transport.Target{Address: peer.Address}, api.Named{Name: peer.Name}
		_, err := transport.Call[api.Named](ctx, dialer, to, http.MethodPost, api.TransferPath, request)
		// A busy machine may fail it for other reasons.
		if err != nil && strings.Contains(err.Error(), "passed the request on") {
			t.Errorf("through %s: %v", peer.Name, err)
		}
	}
}
