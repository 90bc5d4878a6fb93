package cluster

import (
	"net/http"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	// gatewayTimeout is how long a request may go without progress in the cluster.
	gatewayTimeout = 10 * time.Second
	maxUploads     = 256
)

// gateway publishes and replays for callers that speak only HTTP. It is itself a client of the
// cluster, and so works on any member and rides out failovers.
type gateway struct {
	*member
	client             func() (*client.Client, error)
	uploads, downloads *admission.Slots
	wideWindows        chan struct{}
}

func newGateway(m *member) *gateway {
	return &gateway{
		member: m, uploads: admission.NewSlots(make(chan struct{}, maxUploads)), downloads: admission.NewSlots(make(chan struct{}, m.config.MaxReplays)),
		wideWindows: make(chan struct{}, min(m.config.MaxReceiveMemory/wideWindowMemory, maxUploads)),
		client: sync.OnceValues(func() (*client.Client, error) {
			c, err := client.New([]string{m.address}, client.Options{Timeout: gatewayTimeout, TLS: m.dialer.TLS, Token: m.dialer.Token, Dial: m.dialer.Dial})
			if err == nil {
				m.workers.Go(func() {
					<-m.ctx.Done()
					c.Close()
				})
			}
			return c, err
		}),
	}
}

// orRefuse answers with the error of a handler that has written nothing.
func orRefuse(serve func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := serve(w, r); err != nil {
			transport.WriteError(w, err)
		}
	})
}

// messagesRequest is what both routes on messagesPath take.
type messagesRequest struct {
	*parameters
	format format.Format
	name   client.Name
}

func parseMessagesRequest(r *http.Request) messagesRequest {
	p := messagesRequest{parameters: parametersOf(r), format: format.Lines}
	if p.Has("format") {
		p.check("format", p.format.Set(p.Get("format")))
	}
	p.name = client.Name{Text: r.PathValue("id"), Stream: p.stream(), ByName: p.flag("by_name"), ByID: p.flag("by_id")}
	return p
}
