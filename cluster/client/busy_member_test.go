package client

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

func TestAMemberWhoseAnswersComeLateIsNotDialledAgainAndAgain(t *testing.T) {
	t.Parallel()
	late := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(headStart + 50*time.Millisecond)
		_ = json.NewEncoder(w).Encode(api.Hello{})
	})
	server := httptest.NewServer(transport.Guard(func() transport.Identity { return transport.Identity{} }, late))
	defer server.Close()
	address := server.Listener.Addr().String()
	var dials atomic.Int32
	dialer := &transport.Dialer{Dial: func(ctx context.Context, address string) (net.Conn, error) {
		dials.Add(1)
		return transport.OS().Dial(ctx, address)
	}}
	d := newDirectory(dialer, []string{address}, false)
	defer d.close()
	d.here.routes.members = raftstate.Servers{{ID: "n1.a", Address: address}}
	d.here.routes.answers[address] = "n1.a"

	const greetings = 5
	for range greetings {
		if _, err := d.greet(t.Context(), transport.Target{Address: address}, nil); err != nil {
			t.Fatal(err)
		}
	}
	if made := dials.Load(); made >= greetings {
		t.Errorf("%d greetings made %d connections", greetings, made)
	}
}
