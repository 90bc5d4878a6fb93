package httpapi

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// A member may be silent this long on a relayed request before its first pulse, and between later ones.
const (
	firstRelaySilence = 500 * time.Millisecond
	relaySilence      = time.Second
)

var errRelaySilent = errors.New("it is silent")

// relayOr passes a client's request or stream on to the member that it is meant for, and leaves any other
// to here. So a client that can reach one member, as through a load balancer or a port forward, can use all.
// It must come after the gate has admitted the caller to the route, since the request goes on with this
// member's credentials.
func (d *Door) relayOr(admitted route, here http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		to, elsewhere := d.meantForAnother(r)
		if !elsewhere || admitted.betweenMembers() {
			here.ServeHTTP(w, r)
			return
		}
		if err := d.relay(admitted, w, r, to); err != nil {
			// Behind a load balancer, a new connection may lead to a member that does get through.
			hangUpSoon(w)
			transport.WriteError(w, err)
		}
	})
}

// relay goes by the route, and never by the request's path, which may be spelled like that of a route that
// needs more rights.
func (d *Door) relay(admitted route, w http.ResponseWriter, r *http.Request, to raftstate.Server) error {
	switch {
	case admitted.path == "":
		return errNoRoute(r)
	case r.Header.Get("Upgrade") == "":
		return d.relayRequest(w, r, to)
	case admitted.path == api.PublishPath, admitted.path == api.ReplayPath:
		return d.relayStream(w, r, to, admitted.path)
	}
	return fault.New(fault.Invalid, "%q is not a stream, so it cannot be upgraded", r.URL.Path)
}

// meantForAnother finds the member that a request may be relayed to. The address is always one from the
// cluster's own list, never the caller's choice.
func (d *Door) meantForAnother(r *http.Request) (to raftstate.Server, found bool) {
	parts := d.parts.Load()
	if parts == nil || !transport.MayRelay(r.Header) {
		return to, false
	}
	meant := transport.MeantFor(r.Header)
	if meant.Cluster != d.Self.Cluster() || meant.Member == "" || meant.Member == d.Self.ID() {
		return to, false
	}
	return parts.Raft.Servers().Find(meant.Member)
}

// relayRequest gives up on a silent member. This one may be the one that is cut off, and its own pulses
// would keep the client waiting.
func (d *Door) relayRequest(w http.ResponseWriter, r *http.Request, to raftstate.Server) error {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	silence := time.AfterFunc(firstRelaySilence, func() { cancel(errRelaySilent) })
	defer silence.Stop()
	if d.parts.Load().Store.Applied().Format() == catalog.Format1 {
		silence.Stop() // the other member may be of a release that sends no pulses, and only busy
	}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		Got1xxResponse: func(int, textproto.MIMEHeader) error {
			silence.Reset(relaySilence)
			return nil
		},
	})
	answer, err := d.passOn(r.Clone(ctx), to)
	if err != nil {
		return err
	}
	silence.Stop()
	copyAnswer(w, answer)
	return nil
}

// relayStream needs no watch on silence, since the client hears the other member itself.
func (d *Door) relayStream(w http.ResponseWriter, r *http.Request, to raftstate.Server, path string) error {
	opening, cancel := context.WithTimeout(peer.OnBehalfOf(r.Context(), callerOf(r).Caller), peer.Timeout)
	defer cancel()
	callee, err := d.Self.Dialer.Open(opening, d.Self.Target(to), path)
	if _, refused := errors.AsType[*fault.Error](err); refused {
		return err
	}
	if err != nil {
		return d.unanswered(fault.Unavailable, to, err)
	}
	defer callee.Close()
	caller, err := transport.Upgrade(w, r)
	if err != nil {
		return nil // Upgrade has answered
	}
	stopWatching := context.AfterFunc(r.Context(), func() {
		_ = caller.Close()
		_ = callee.Close()
	})
	defer stopWatching()
	transport.Splice(caller, callee)
	return nil
}
