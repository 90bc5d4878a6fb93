package httpapi_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/transport"
)

func TestOnlyTheNewestLeaderDiscardsWhatIsStaged(t *testing.T) {
	t.Parallel()
	port, _ := runSingle(t, cluster.DefaultConfig())
	c, dialer := succeed(client.New([]string{port.address}, client.Options{})), &transport.Dialer{}
	defer c.Close()
	defer dialer.CloseIdle()
	id := succeed(c.Start(t.Context(), "orders", 1, client.StartOptions{})).ID
	discard := func(index catalog.Index) error {
		request := api.Stage{AsOf: api.AsOf{Index: index}, Recording: id, Discard: true}
		to := transport.Target{Address: port.address}
		_, err := transport.Call[api.Staged](t.Context(), dialer, to, http.MethodPost, api.StagePath, request)
		return err
	}
	epoch := succeed(c.Status(t.Context())).Epoch
	if stale, fresh := discard(epoch-1), discard(epoch); !errors.Is(stale, client.ErrUnavailable) || fresh != nil {
		t.Errorf("from before the epoch: %v; from within it: %v", stale, fresh)
	}
}
