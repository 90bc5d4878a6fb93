package scratch

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// Hello asks this member alone who leads. It gives itself a moment to learn of a term after the given one.
func (m *Member) Hello(ctx context.Context, after raftstate.Term) (api.Hello, error) {
	return ask[api.Hello](ctx, m, fmt.Sprintf("%s?after=%d", api.HelloPath, after))
}

// Status is the cluster as this member sees it, even from behind a partition.
func (m *Member) Status(ctx context.Context) (client.Status, error) {
	return ask[client.Status](ctx, m, api.StatusPath)
}

func ask[Out any](ctx context.Context, m *Member, path string) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var dialer transport.Dialer
	defer dialer.CloseIdle()
	return transport.Call[Out](ctx, &dialer, transport.Target{Address: m.listen}, http.MethodGet, path, api.None{})
}
