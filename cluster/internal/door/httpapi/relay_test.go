package httpapi

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

func TestARelayGivesUpOnSilenceOnlyOnceEveryMemberSendsPulses(t *testing.T) {
	t.Parallel()
	data, err := store.OpenStore(t.TempDir(), store.StoreOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer data.Close()
	d := unstartedDoor(t)
	d.Self.Dialer = &transport.Dialer{}
	defer d.Self.Dialer.CloseIdle()
	d.Self.SetIdentity(transport.Identity{Cluster: "c", Member: "n1.a"})
	d.Open(Parts{Store: data})
	relayTo := func(member http.HandlerFunc) error {
		server := httptest.NewServer(member)
		defer server.Close()
		to := raftstate.Server{ID: "n2.b", Address: server.Listener.Addr().String()}
		return d.relayRequest(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, api.TransferPath, nil), to)
	}

	if err := relayTo(func(http.ResponseWriter, *http.Request) { time.Sleep(2 * firstRelaySilence) }); err != nil {
		t.Errorf("at format 1, a slow answer ended with %v", err)
	}
	if _, err := data.Apply(1, catalog.Mutation{RaiseFormat: catalog.Format2}); err != nil {
		t.Fatal(err)
	}
	err = relayTo(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	if !errors.Is(err, fault.OutcomeUnknown) {
		t.Errorf("at format 2, silence ended with %v", err)
	}
}
