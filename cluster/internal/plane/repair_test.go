package plane

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// asPeer serves the rig's batches to other members.
func (r *rig) asPeer() transport.Target {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		conn, err := transport.Upgrade(w, request)
		if err != nil {
			return
		}
		defer conn.Finish()
		open, err := wire.Accept[wire.ReplayOpen](conn)
		if err == nil && wire.Send(conn, wire.Opened, wire.ReplayOpened{}) == nil {
			_ = r.replica().ReplayToMember(request.Context(), conn, *open.Resume, open.Verify)
		}
	}))
	r.t.Cleanup(server.Close)
	return transport.Target{Address: server.Listener.Addr().String()}
}

func TestAMemberRepairsWhatALeaderIsAboutToCountOn(t *testing.T) {
	good, _ := followerAt(t, 3)
	cases := map[string][]transport.Target{"from a peer": {good.asPeer()}, "unless no peer can help": nil}
	for name, peers := range cases {
		t.Run(name, func(t *testing.T) {
			r, _ := followerAt(t, 3)
			r.halt(true)
			r.config.Dialer, r.config.Peers = &transport.Dialer{}, func() []transport.Target { return peers }
			r.start(false)
			data, err := os.ReadFile(r.firstSegment())
			must(t, err)
			data[batch.HeaderSize+1] ^= 1
			must(t, os.WriteFile(r.firstSegment(), data, 0o600))
			reader := r.replica().log.NewReader(catalog.Cursor{})
			defer reader.Close()
			if _, err := reader.Next(3); !errors.Is(err, fault.Damaged) {
				t.Fatal(err)
			}
			tail := rules.Tail{End: 3, Damage: []batch.Position{0}}
			if end := tail.IntactEnd(r.replica().View().Recording); end != 0 {
				t.Errorf("a new leader would count on it up to %d without asking", end)
			}

			reached := r.CopyUpTo(t.Context(), []api.Want{{Recording: orders, End: 3, Synced: true}}, time.Minute)
			if damage := r.replica().log.Damage(); reached[0] != 3 || (len(damage) == 0) != (peers != nil) {
				t.Errorf("it holds up to %d, with the damage %v", reached[0], damage)
			}
		})
	}
}
