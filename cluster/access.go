package cluster

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/transport"
)

// These carry the first caller's name, percent-encoded, and its role in a forwarded request.
const (
	callerHeader = "Tapedeck-Caller"
	roleHeader   = "Tapedeck-Role"
)

// ownUserKey finds, in a connection's context, a func() error that is access.CheckOwnUser for it.
type ownUserKey struct{}

// snapshotsOnlyHeader marks a purge by the role write, all the way to the leader. It only takes a
// right away, so it does not matter who else sets it.
const snapshotsOnlyHeader = "Tapedeck-Snapshots-Only"

// gate decides who is calling and whether they may, before anything else sees a request.
type gate struct {
	*member
	routes   *http.ServeMux
	origins  *http.CrossOriginProtection
	refusals zerolog.Logger
	// guarded also checks whom a request is meant for, which reveals this member's identity.
	guarded http.Handler
}

func (m *member) newGate(routes *http.ServeMux) *gate {
	return &gate{
		member: m, routes: routes, origins: http.NewCrossOriginProtection(),
		refusals: m.log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
		guarded:  transport.Guard(m.self, routes),
	}
}

// proof is what a request offers.
type proof struct {
	socket   bool
	hasToken bool
	secret   string
	chain    []*x509.Certificate
}

func proofOf(r *http.Request) (p proof) {
	_, p.socket = r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	if r.TLS != nil {
		p.chain = r.TLS.PeerCertificates
	}
	header := r.Header.Get("Authorization")
	p.hasToken = header != ""
	if _, password, ok := r.BasicAuth(); ok {
		p.secret = password
	} else if scheme, secret, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
		p.secret = strings.TrimSpace(secret)
	}
	return p
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, pattern := g.routes.Handler(r)
	needed, stated := roleFor(pattern)
	switch {
	case !stated:
		g.refuse(w, r, access.Caller{}, fault.New(fault.Forbidden, "no role has been given the route %q, so nobody may use it; please report this", pattern))
		return
	case needed == access.Anyone:
		g.routes.ServeHTTP(w, r)
		return
	}
	offered, asOf := proofOf(r), g.credentials.current.Load()
	caller, err := g.credentials.authorize(offered, needed)
	audited, snapshotsOnly := needed == access.Admin, caller.Role == access.Write && pattern == "POST "+api.PurgePath
	if snapshotsOnly {
		needed, err = access.Write, nil
	}
	if err == nil && !offered.socket {
		err = cmp.Or(g.checkBrowser(r, needed), g.checkUser(r, pattern))
	}
	if revoked, ok := errors.AsType[revokedError](err); ok && revoked.Removed && isPeerRoute(pattern) {
		err = fault.New(fault.NotFound, "%v", err) // this is how a removed member finds out
	}
	if err != nil {
		g.refuse(w, r, caller, err)
		return
	}

	if isPeerRoute(pattern) {
		g.noteFormerPeer(r)
	}

	who, via := g.firstCaller(r, caller)
	ctx, cancel := context.WithCancelCause(withCaller(r.Context(), who))
	defer cancel(nil)
	g.credentials.recheck(ctx, cancel, asOf, offered, needed)
	defer endAtExpiry(cancel, offered)()
	// This is the request that the leader gets if it is forwarded, on this member's authority.
	r = r.Clone(ctx)
	for _, spent := range []string{"Authorization", "Origin", "Sec-Fetch-Site"} {
		r.Header.Del(spent)
	}
	maps.Copy(r.Header, onBehalfOf(who))

	if snapshotsOnly {
		r.Header.Set(snapshotsOnlyHeader, "1")
	}
	if audited {
		audit(g.log, who.Name, via, g.guarded, w, r)
	} else {
		g.guarded.ServeHTTP(w, r)
	}
}

func onBehalfOf(caller access.Caller) http.Header {
	return http.Header{callerHeader: {url.PathEscape(caller.Name)}, roleHeader: {caller.Role.String()}}
}

// firstCaller returns whom a member passes a request on for, and that member's name. Any other
// caller speaks for itself.
func (g *gate) firstCaller(r *http.Request, caller access.Caller) (first access.Caller, via string) {
	name, err := url.PathUnescape(r.Header.Get(callerHeader))
	if err != nil || name == "" || caller.Role != access.Member || !g.credentials.required() {
		return caller, ""
	}
	first = access.Caller{Name: name, Role: access.Member}
	if role, err := access.ParseRole(r.Header.Get(roleHeader)); err == nil {
		first.Role = role
	}
	return first, caller.Name
}

// checkUser keeps the host's other users from a member without credentials, as the files' modes do.
func (g *gate) checkUser(r *http.Request, pattern string) error {
	if g.credentials.required() || g.config.Insecure || pattern == "GET "+metricsPath {
		return nil
	}
	if err := r.Context().Value(ownUserKey{}).(func() error)(); errors.Is(err, access.ErrCallerGone) {
		return err
	} else if err != nil {
		return fault.New(fault.Forbidden, "a member without credentials serves only its own user and root, but %v; "+
			"call as one of those, give the member tokens or TLS, or start it with --insecure", err)
	}
	return nil
}

// endAtExpiry ends a request that is still running when its certificate runs out.
func endAtExpiry(cancel context.CancelCauseFunc, p proof) (stop func() bool) {
	if p.hasToken || len(p.chain) == 0 {
		return func() bool { return false }
	}
	expires := slices.MinFunc(p.chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
	if time.Now().After(expires) {
		expires = p.chain[0].NotAfter // the chain was good without the one that has expired
	}
	return time.AfterFunc(time.Until(expires), func() {
		cancel(fault.New(fault.Unauthorized, "the certificate has expired; renew it with \"clusterctl certs renew\""))
	}).Stop
}

func (g *gate) refuse(w http.ResponseWriter, r *http.Request, caller access.Caller, err error) {
	event := g.refusals.Warn
	if errors.Is(err, access.ErrCallerGone) {
		event = g.log.Debug
	}
	event().Err(err).Str("caller", caller.Name).Str("from", r.RemoteAddr).Str("action", actionOf(r)).Msg("refused a request")
	if errors.Is(err, fault.Unauthorized) && g.credentials.tokens != nil {
		w.Header().Set("WWW-Authenticate", `Basic realm="Tapedeck: any name, and a token as the password"`)
	}
	// A stranger may not hold the connection by sending a body slowly.
	w.Header().Set("Connection", "close")
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
	transport.WriteError(w, err)
}

func (c *credentials) authorize(p proof, needed access.Role) (access.Caller, error) {
	caller, err := c.identify(p)
	switch {
	case err != nil:
		return access.Caller{}, err
	case caller.Role >= needed:
		return caller, nil
	case needed == access.Member:
		return caller, fault.New(fault.Forbidden, "only members may use this route, and %.64q has the role %s", caller.Name, caller.Role)
	}
	return caller, fault.New(fault.Forbidden, "this needs the role %s, and %.64q has the role %s; use another credential", needed, caller.Name, caller.Role)
}

// identify lets a token decide where there is also a certificate.
func (c *credentials) identify(p proof) (access.Caller, error) {
	switch {
	case !c.required():
		return access.Caller{Name: "anonymous", Role: access.Member}, nil
	case p.socket:
		return access.Caller{Name: "unix socket", Role: access.Admin}, nil
	case p.hasToken && c.tokens == nil:
		return access.Caller{}, fault.New(fault.Unauthorized, "this member takes no tokens; use a certificate, or give it the setting tokens")
	case p.hasToken:
		for _, tokens := range []access.Tokens{c.tokens.Current(), c.own} {
			if caller, ok := tokens.Find(p.secret); ok {
				return caller, nil
			}
		}
		return access.Caller{}, fault.New(fault.Unauthorized, "the token is not in this member's tokens file; check it, and that every member has the same file")
	case len(p.chain) > 0:
		caller, err := c.keys.Current().Identify(p.chain)
		if err != nil {
			return caller, fault.From(err, fault.Unauthorized)
		}
		return caller, c.checkNotRevoked(p.chain[0])
	}
	return access.Caller{}, fault.New(fault.Unauthorized, "this member needs a credential; give a token (--token-file) or a certificate (--tls-cert and --tls-key)")
}

// recheck ends a request that is still running when a reload or a revocation takes its right away.
func (c *credentials) recheck(ctx context.Context, cancel context.CancelCauseFunc, asOf *generation, p proof, needed access.Role) {
	if !c.required() {
		return
	}
	stop := context.AfterFunc(asOf, func() {
		next := c.current.Load()
		if _, err := c.authorize(p, needed); err != nil {
			cancel(err)
		} else {
			c.recheck(ctx, cancel, next, p, needed)
		}
	})
	context.AfterFunc(ctx, func() { stop() })
}

// lend hands a connection to an owner that outlives the request, and returns once it is closed. It
// closes it when ctx ends, as it does when the caller loses its right.
func lend(ctx context.Context, conn net.Conn, owner func(net.Conn)) {
	ctx, returned := context.WithCancel(ctx)
	defer returned()
	owner(lentConn{conn, returned})
	<-ctx.Done()
	_ = conn.Close()
}

type lentConn struct {
	net.Conn
	returned context.CancelFunc
}

func (c lentConn) Close() error {
	defer c.returned()
	return c.Conn.Close()
}

// checkBrowser keeps a web page from using what its visitor can reach, or has logged in to.
func (g *gate) checkBrowser(r *http.Request, needed access.Role) error {
	if !g.credentials.required() && !transport.FromDialer(r) && !g.ownHost(r.Host) {
		return fault.New(fault.Forbidden, "a member without credentials does not answer to the name %.100q, which a web page could have pointed at it; use its IP address, localhost or the name that it advertises", r.Host)
	}
	// The standard check trusts every GET, but one can start a stream or a profile. Only a link passes.
	judged := *r
	if needed > access.Read || r.Header.Get("Sec-Fetch-Mode") != "navigate" {
		judged.Method = http.MethodPost
	}
	if g.origins.Check(&judged) != nil {
		return fault.New(fault.Forbidden, "a request from a web page of another origin is refused")
	}
	return nil
}

// ownHost reports whether a Host header is one that nobody else's DNS could have produced.
func (g *gate) ownHost(header string) bool {
	hostOf := func(address string) string {
		return strings.TrimSuffix(strings.ToLower((&url.URL{Host: address}).Hostname()), ".")
	}
	host := hostOf(header)
	return host == "" || net.ParseIP(host) != nil || host == "localhost" || host == hostOf(g.address) || host == hostOf(g.config.Listen)
}
