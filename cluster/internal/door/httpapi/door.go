// Package httpapi is a member's HTTP door. It turns requests and upgraded streams into calls on package
// service, and their results back into answers. It finds out who is calling, and passes a request that
// needs the leader on to it. routes.go has the one table of routes.
package httpapi

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/monitor"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/segments"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/consensus"
)

// Door serves a member's port and its Unix socket. Its exported fields are set before any method is
// called, and not changed afterwards.
type Door struct {
	Self        *peer.Self
	Calls       *peer.Calls
	Seat        *bootstrap.Seat
	Credentials *access.Credentials
	Descriptors *admission.Descriptors
	Log         zerolog.Logger

	// These are the settings of the same names.
	Limits         admission.Limits
	Listen         string
	Insecure       bool
	MaxRequestSize int64
	MaxReplays     int

	parts atomic.Pointer[Parts] // nil while the member is starting

	uploads, downloads *admission.Slots
	wideWindows        chan struct{}
	metrics            prometheus.Gatherer

	server    *http.Server
	inProcess *pairListener
	handlers  handlerCount
}

// Parts is what a door needs of a member that has started.
type Parts struct {
	Service    *service.Service
	Leadership *epoch.Leadership
	Monitor    *monitor.Monitor
	Files      *segments.Files
	Raft       *consensus.Node
	Store      *store.Store
}

// Serve begins to take requests on the listeners, and closes those at Close. Until Open, it answers
// only what a starting member can. If a listener fails, the member stops at once.
func (d *Door) Serve(listeners ...net.Listener) {
	d.uploads = admission.NewSlots(maxUploads)
	d.downloads = admission.NewSlots(d.MaxReplays)
	d.wideWindows = make(chan struct{}, min(d.Limits.MaxReceiveMemory/wideWindowMemory, maxUploads))
	d.metrics = d.newMetrics(access.Caller{})
	d.inProcess = newPairListener(d.Self.Address)
	d.server = d.newServer(d.newGate(d.routes()))

	for _, listener := range append(listeners, d.inProcess) {
		d.Self.Life.Go(func() {
			if err := d.server.Serve(d.Descriptors.Accepting(listener)); !errors.Is(err, http.ErrServerClosed) {
				d.Self.Life.End(err)
			}
		})
	}
}

// Open lets all requests in. Every peer call must have its answer by then.
func (d *Door) Open(parts Parts) { d.parts.Store(&parts) }

// Dial is for the member's own client. It reaches this member within the process, and any other
// through the network.
func (d *Door) Dial(ctx context.Context, address string) (net.Conn, error) {
	if address == d.Self.Address {
		return d.Descriptors.Dialing(d.inProcess.dial)(ctx, address)
	}
	return d.Self.Dialer.Dial(ctx, address)
}

// Close returns once no handler is running. The member's life must have ended.
func (d *Door) Close() {
	_ = d.server.Close()
	d.handlers.closeAndWait()
}
