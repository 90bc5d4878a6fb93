package client

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// slowMember starts a member whose greetings take a time, and makes it known to a directory. It counts the dials to it.
func slowMember(t *testing.T, d *directory, takes time.Duration) (transport.Target, *atomic.Int32) {
	late := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if wait.Sleep(r.Context(), takes) {
			_ = json.NewEncoder(w).Encode(api.Hello{})
		}
	})
	server := httptest.NewUnstartedServer(transport.Guard(func() transport.Identity { return transport.Identity{} }, late))
	dials := new(atomic.Int32)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			dials.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)

	address := server.Listener.Addr().String()
	id := catalog.MemberID(fmt.Sprintf("n%d.a", len(d.here.routes.members)+1))
	d.here.routes.members = append(d.here.routes.members, raftstate.Server{ID: id, Address: address})
	d.here.routes.answers[address] = id
	return transport.Target{Address: address}, dials
}

func emptyDirectory(t *testing.T) *directory {
	d := newDirectory(&transport.Dialer{}, nil, false)
	t.Cleanup(d.close)
	return d
}

func TestAMemberWhoseAnswersComeLateIsNotDialledAgainAndAgain(t *testing.T) {
	t.Parallel()
	d := emptyDirectory(t)
	member, dials := slowMember(t, d, headStart+50*time.Millisecond)
	const greetings = 5
	for range greetings {
		if _, err := d.greet(t.Context(), member, nil); err != nil {
			t.Fatal(err)
		}
	}
	if made := dials.Load(); made >= greetings {
		t.Errorf("%d greetings made %d connections", greetings, made)
	}
}

func TestAMemberThatAnswersTooLateGetsOneConnectionForEachFurtherGreeting(t *testing.T) {
	t.Parallel()
	d := emptyDirectory(t)
	member, dials := slowMember(t, d, time.Hour)
	const greetings = 2
	for range greetings {
		if _, err := d.greet(t.Context(), member, nil); err == nil {
			t.Fatal("the member has answered")
		}
	}
	if made := dials.Load(); made > greetings+1 {
		t.Errorf("%d greetings made %d connections", greetings, made)
	}
}

func TestALateMemberCostsNoConnectionToAnother(t *testing.T) {
	t.Parallel()
	d := emptyDirectory(t)
	late, _ := slowMember(t, d, headStart+50*time.Millisecond)
	prompt, dials := slowMember(t, d, 0)
	keepConnection := func(to transport.Target) {
		if _, err := d.greetAgain(t.Context(), to); err != nil {
			t.Fatal(err)
		}
	}
	keepConnection(late)
	keepConnection(prompt)
	if _, err := d.greet(t.Context(), late, nil); err != nil {
		t.Fatal(err)
	}
	keepConnection(prompt)
	if made := dials.Load(); made != 1 {
		t.Errorf("the prompt member has had %d connections", made)
	}
}
