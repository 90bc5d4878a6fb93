package client_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// standIn serves as a member of the cluster "c".
func standIn(t *testing.T, id catalog.MemberID, answer http.HandlerFunc) (address string) {
	member := httptest.NewServer(transport.Guard(func() transport.Identity {
		return transport.Identity{Cluster: "c", Member: id}
	}, answer))
	t.Cleanup(member.Close)
	return member.Listener.Addr().String()
}

func TestStatusIsUnavailableWhileTheMembersChangeAddresses(t *testing.T) {
	address := standIn(t, "n1.a", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != api.HelloPath {
			transport.WriteError(w, fault.New(fault.WrongTarget, "this address belongs to another member by now"))
			return
		}
		members := []raftstate.Server{{ID: "n1.a", Address: r.Host}}
		_ = json.NewEncoder(w).Encode(api.Hello{Cluster: "c", Member: "n1.a", Term: 1, Leader: "n1.a", Members: members})
	})
	c := must(client.New([]string{address}, client.Options{}))
	defer c.Close()
	if _, err := c.Status(t.Context()); !errors.Is(err, client.ErrUnavailable) {
		t.Fatalf("got %v", err)
	}
}

func TestStatusOutlivesTheMemberThatAnsweredFirst(t *testing.T) {
	staying := standIn(t, "n2.a", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(client.Status{Leader: "n2"})
	})
	leaving := standIn(t, "n1.a", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != api.HelloPath {
			panic(http.ErrAbortHandler)
		}
		members := []raftstate.Server{{ID: "n1.a", Address: r.Host}, {ID: "n2.a", Address: staying}}
		_ = json.NewEncoder(w).Encode(api.Hello{
			Cluster: "c",
			Member:  "n1.a",
			Term:    1,
			Leader:  "n2.a",
			Members: members,
		})
	})
	c := must(client.New([]string{leaving}, client.Options{}))
	defer c.Close()
	if status, err := c.Status(t.Context()); err != nil || status.Leader != "n2" {
		t.Fatalf("got %+v, %v", status, err)
	}
}
