package httpapi

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// snapshotsOnlyHeader marks a purge by the role write, all the way to the leader. A member that reads
// only format 1 passes no role on, and knows only this. It takes a right away, so anybody may set it.
const snapshotsOnlyHeader = "Tapedeck-Snapshots-Only"

// gate decides who is calling and whether they may, before anything else sees a request.
type gate struct {
	door      *Door
	mux       *http.ServeMux
	byPattern map[string]route
	// guarded is mux behind a check of whom a request is meant for, which reveals this member's identity.
	guarded  http.Handler
	origins  *http.CrossOriginProtection
	refusals zerolog.Logger
}

func (d *Door) newGate(routes []route) *gate {
	g := &gate{
		door:      d,
		mux:       http.NewServeMux(),
		byPattern: map[string]route{},
		origins:   http.NewCrossOriginProtection(),
		refusals:  d.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
	}
	g.guarded = transport.Guard(d.Self.Identity, g.mux)
	for _, route := range routes {
		g.byPattern[route.pattern()] = route
		g.mux.HandleFunc(route.pattern(), func(w http.ResponseWriter, r *http.Request) {
			if err := d.serve(route, w, r); err != nil {
				transport.WriteError(w, err)
			}
		})
	}
	g.byPattern["/"] = route{role: access.Read}
	g.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		transport.WriteError(w, errNoRoute(r))
	})
	return g
}

func errNoRoute(r *http.Request) error {
	return fault.New(fault.Invalid, "this release has no route %s %q", r.Method, r.URL.Path)
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The role goes by the pattern that the router matches, so that no spelling of a path gets a lesser one.
	_, pattern := g.mux.Handler(r)
	route, listed := g.byPattern[pattern]
	if !listed {
		g.refuse(w, r, access.Caller{}, fault.New(fault.Forbidden,
			"no role has been given the route %q, so nobody may use it; please report this", pattern))
		return
	}
	if route.role == access.Anyone {
		g.mux.ServeHTTP(w, r)
		return
	}

	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	direct, err := g.admit(ctx, cancel, route, r)
	if err != nil {
		g.refuse(w, r, direct, err)
		return
	}
	if route.betweenMembers() {
		g.door.Seat.NoteCall(transport.MeantFor(r.Header), transport.From(r.Header))
	}

	caller, via := g.firstCaller(r, direct)
	if parts := g.door.parts.Load(); parts != nil {
		if err := parts.Service.CheckScopeIsKept(caller); err != nil {
			g.refuse(w, r, caller, err)
			return
		}
	}
	if route.path == api.PurgePath && r.Header.Get(snapshotsOnlyHeader) != "" {
		caller.Role = min(caller.Role, access.Write)
	}
	r = asPassedOn(ctx, r, route, caller)
	next := g.door.relayOr(route, g.guarded)
	isRoutine := route.path == api.StandbyLeasePath // which a standby renews every few seconds
	if route.role == access.Admin && !isRoutine {
		audit(g.door.Log, caller.Name, via, next, w, r)
	} else {
		next.ServeHTTP(w, r)
	}
}

// admit returns who has sent a request, and refuses it if they may not use the route. If they lose that
// right while the request runs, it is cancelled.
func (g *gate) admit(
	ctx context.Context, cancel context.CancelCauseFunc, route route, r *http.Request,
) (access.Caller, error) {
	credentials, proof := g.door.Credentials, g.proofOf(r)
	caller, err := credentials.Authorize(ctx, cancel, proof, route.role)
	// Only the leader can tell whether a recording is a snapshot, which the role write may purge.
	if route.path == api.PurgePath && errors.Is(err, fault.Forbidden) && caller.Role == access.Write {
		caller, err = credentials.Authorize(ctx, cancel, proof, access.Write)
	}
	if err != nil {
		return caller, asMembersRefusal(err, route, r)
	}
	if proof.Socket || proof.Own != "" {
		return caller, nil
	}
	if err := g.checkBrowser(r, route.role); err != nil {
		return caller, err
	}
	return caller, g.checkUser(r, route)
}

// asMembersRefusal keeps the refusal of a removed member from reaching whoever asked that member, be it a client or
// another member, as a verdict on them. Another member may well serve them.
func asMembersRefusal(err error, route route, r *http.Request) error {
	revoked, isRevoked := errors.AsType[access.RevokedError](err)
	if !isRevoked || !revoked.Revocation.Removed {
		return err
	}
	asksAfterSeat := route.path == api.JoinPath || route.path == api.MemoryPath || route.path == api.ReportPath
	_, isPassedOn := peer.NamedCaller(r.Header)
	switch {
	case asksAfterSeat && !isPassedOn:
		return fault.New(fault.NotFound, "%v", err) // this is how a removed member finds out
	case route.betweenMembers() || isPassedOn:
		return fault.New(fault.Unavailable, "the member that was asked is refused by the others: %v", err)
	}
	return err
}

func (g *gate) proofOf(r *http.Request) (proof access.Proof) {
	if connectionOf(r).inProcess {
		return access.Proof{Own: g.door.Self.Name}
	}
	_, proof.Socket = r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	if r.TLS != nil {
		proof.Chain = r.TLS.PeerCertificates
	}
	authorization := r.Header.Get("Authorization")
	proof.HasToken = authorization != ""
	scheme, secret, _ := strings.Cut(authorization, " ")
	if strings.EqualFold(scheme, "Bearer") {
		proof.Secret = strings.TrimSpace(secret)
	} else {
		_, proof.Secret, _ = r.BasicAuth()
	}
	return proof
}

// firstCaller returns whom a member passes a request on for, and that member's name. Any other
// caller speaks for itself.
func (g *gate) firstCaller(r *http.Request, direct access.Caller) (first access.Caller, via string) {
	named, found := peer.NamedCaller(r.Header)
	if !found || direct.Role != access.Member || !g.door.Credentials.Required() {
		return direct, ""
	}
	return named, direct.Name
}

type callerKey struct{}

// asPassedOn returns the request as the leader gets it if it is passed on, on this member's authority.
func asPassedOn(ctx context.Context, r *http.Request, route route, caller access.Caller) *http.Request {
	r = r.Clone(context.WithValue(ctx, callerKey{}, caller))
	for _, spent := range []string{"Authorization", "Origin", "Sec-Fetch-Site"} {
		r.Header.Del(spent)
	}
	peer.NameCaller(r.Header, caller)
	if route.path == api.PurgePath && caller.Role == access.Write {
		r.Header.Set(snapshotsOnlyHeader, "1")
	}
	return r
}

// callerOf returns who has sent a request that the gate has let in.
func callerOf(r *http.Request) service.Caller {
	caller := service.Caller{Address: r.RemoteAddr}
	caller.Caller, _ = r.Context().Value(callerKey{}).(access.Caller)
	if named := r.URL.Query().Get(api.TermParameter); named != "" {
		term, _ := strconv.ParseUint(named, 10, 64) // what is no number becomes 0, which no leader has
		caller.Term = new(raftstate.Term(term))
	}
	return caller
}

func (g *gate) refuse(w http.ResponseWriter, r *http.Request, caller access.Caller, err error) {
	event := g.refusals.Warn
	if errors.Is(err, access.ErrCallerGone) {
		event = g.door.Log.Debug
	}
	event().Err(err).Str("caller", caller.Name).Str("from", r.RemoteAddr).Str("action", actionOf(r)).
		Msg("refused a request")
	if errors.Is(err, fault.Unauthorized) && g.door.Credentials.TakesTokens() {
		w.Header().Set("WWW-Authenticate", `Basic realm="Tapedeck: any name, and a token as the password"`)
	}
	hangUpSoon(w)
	transport.WriteError(w, err)
}
