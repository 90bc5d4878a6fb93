package httpapi

import (
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/transport"
)

// This file keeps out those who can reach the port only because they are on the right host: its other
// users, and the web pages that its browser shows.

// checkUser keeps the host's other users from a member without credentials, as the files' modes do.
func (g *gate) checkUser(r *http.Request, route route) error {
	if g.door.Credentials.Required() || g.door.Insecure || route.path == metricsPath {
		return nil
	}
	err := connectionOf(r).checkOwnUser()
	if err == nil || errors.Is(err, access.ErrCallerGone) {
		return err
	}
	if vfs.OutOfDescriptors(err) {
		return fault.New(fault.Unavailable, "this member has run out of file descriptors, and %v; try again", err)
	}
	return fault.New(fault.Forbidden, "a member without credentials serves only its own user and root, but %v; "+
		"call as one of those, give the member tokens or TLS, or start it with --insecure", err)
}

// checkBrowser keeps a web page from using what its visitor can reach, or has logged in to.
func (g *gate) checkBrowser(r *http.Request, needed access.Role) error {
	open := !g.door.Credentials.Required()
	if open && !transport.FromDialer(r) && !g.ownHost(r.Host) {
		return fault.New(fault.Forbidden, "a member without credentials does not answer to the name %.100q, "+
			"which a web page could have pointed at it; use its IP address, localhost or the name that it advertises",
			r.Host)
	}
	// The standard check trusts every GET, but one can start a stream or a profile. So anything but a
	// link to something readable is judged as a POST.
	judged := *r
	followsLink := r.Header.Get("Sec-Fetch-Mode") == "navigate"
	if needed > access.Read || !followsLink {
		judged.Method = http.MethodPost
	}
	if g.origins.Check(&judged) != nil {
		return fault.New(fault.Forbidden, "a request from a web page of another origin is refused")
	}
	return nil
}

// ownHost reports whether a Host header is one that nobody else's DNS could have produced.
func (g *gate) ownHost(header string) bool {
	host := hostOf(header)
	own := []string{"", "localhost", hostOf(g.door.Self.Address), hostOf(g.door.Listen)}
	return net.ParseIP(host) != nil || slices.Contains(own, host)
}

func hostOf(address string) string {
	host := (&url.URL{Host: address}).Hostname()
	return strings.TrimSuffix(strings.ToLower(host), ".")
}
