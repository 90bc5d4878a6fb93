package client_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// standIns returns a client that is given only n1, of members that greet as they should and answer all else
// with their handlers. The last one leads.
func standIns(t *testing.T, timeout time.Duration, handlers ...http.HandlerFunc) *client.Client {
	members := make(raftstate.Servers, len(handlers))
	listed := make(chan struct{})
	for i, handler := range handlers {
		id := catalog.MemberID(fmt.Sprintf("n%d.a", i+1))
		members[i] = raftstate.Server{ID: id, Address: standIn(t, id, func(w http.ResponseWriter, r *http.Request) {
			if <-listed; r.URL.Path != api.HelloPath {
				handler(w, r)
				return
			}
			leader := members[len(members)-1].ID
			_ = json.NewEncoder(w).Encode(api.Hello{Cluster: "c", Member: id, Term: 1, Leader: leader, Members: members})
		})}
	}
	close(listed)
	c := must(client.New([]string{members[0].Address}, client.Options{Timeout: timeout}))
	t.Cleanup(c.Close)
	return c
}

func hanging(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// replaying accepts a following replay, and ends it with what end returns.
func replaying(end func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		conn, err := transport.Upgrade(w, r)
		if err != nil {
			return
		}
		_, _ = wire.Accept[wire.ReplayOpen](conn)
		plan := api.ReplayPlan{ReplayRange: api.ReplayRange{Recording: 1, Until: catalog.Unbounded}}
		_ = wire.Send(conn, wire.Opened, wire.ReplayOpened{Range: plan})
		wire.Refuse(conn, end())
	}
}

var errEnough = fault.New(fault.Stopped, "the replay was stopped")

// The timeout is shorter than a member is allowed to take over its answer.
func TestAReaderDoesNotWaitForAMemberThatHangs(t *testing.T) {
	c := standIns(t, 2500*time.Millisecond, hanging, replaying(func() error { return errEnough }))
	reader, err := c.Replay(t.Context(), 1, client.ReplayOptions{Follow: true})
	if err != nil {
		t.Fatal(err)
	}
	reader.Close()
}

func TestStatusDoesNotWaitForAMemberThatHangs(t *testing.T) {
	gaveUp := make(chan struct{})
	c := standIns(t, 0, func(w http.ResponseWriter, r *http.Request) {
		hanging(w, r)
		close(gaveUp)
	}, func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-gaveUp:
			t.Error("n2 was asked only after the client had given up on n1")
		default:
		}
		_ = json.NewEncoder(w).Encode(client.Status{Leader: "n2"})
	})
	if status, err := c.Status(t.Context()); err != nil || status.Leader != "n2" {
		t.Errorf("got %+v, %v", status, err)
	}
}

func TestReadersAvoidAFollowerThatHasSentOneAway(t *testing.T) {
	var asked atomic.Bool
	behind := replaying(func() error {
		if asked.Swap(true) {
			return fault.New(fault.Invalid, "a reader has come back to n1")
		}
		return fault.New(fault.Unavailable, "n1 is behind")
	})
	c := standIns(t, 0, behind, replaying(func() error { return errEnough }))
	_, _ = c.Describe(t.Context(), 1) // a stand-in does not relay, so this returns once n2's own address is known
	for range 2 {
		reader := must(c.Replay(t.Context(), 1, client.ReplayOptions{Follow: true}))
		if _, err := reader.Next(t.Context()); !errors.Is(err, client.ErrStopped) {
			t.Errorf("the replay ended with %v", err)
		}
		reader.Close()
	}
}

func TestAnAnswerThatIsStillArrivingOutlastsTheTimeout(t *testing.T) {
	const timeout, parts = time.Second, 15
	c := standIns(t, timeout, func(w http.ResponseWriter, _ *http.Request) {
		for range parts {
			_, _ = w.Write([]byte(" "))
			_ = http.NewResponseController(w).Flush()
			time.Sleep(timeout / 10)
		}
		_ = json.NewEncoder(w).Encode(client.Recording{ID: 7})
	})
	if recording, err := c.Describe(t.Context(), 7); err != nil || recording.ID != 7 {
		t.Errorf("got %+v, %v", recording, err)
	}
}
