package peer

import (
	"context"
	"net/http"
	"net/url"

	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/transport"
)

// These carry the first caller's name, role and grants in a request that a member passes on. The name and the
// grants are percent-encoded.
const (
	callerHeader = "Tapedeck-Caller"
	roleHeader   = "Tapedeck-Role"
	grantsHeader = "Tapedeck-Grants"
)

// NameCaller makes a request's header say whom a member sends it for.
func NameCaller(header http.Header, caller access.Caller) {
	header.Set(callerHeader, url.PathEscape(caller.Name))
	header.Set(roleHeader, caller.Role.String())
	header.Del(grantsHeader)
	if caller.Scoped() {
		header.Set(grantsHeader, url.PathEscape(string(caller.Grants)))
	}
}

// OnBehalfOf returns a context under which every request that this member sends names a caller.
func OnBehalfOf(ctx context.Context, caller access.Caller) context.Context {
	header := http.Header{}
	NameCaller(header, caller)
	return transport.WithHeader(ctx, header)
}

// NamedCaller returns whom a request's header names. Only a member's word on that counts.
func NamedCaller(header http.Header) (access.Caller, bool) {
	name, err := url.PathUnescape(header.Get(callerHeader))
	// A certificate from a firm's own CA may have no name, and must keep its limits all the same.
	nameless := err != nil || name == ""
	if nameless && header.Get(roleHeader) == "" {
		return access.Caller{}, false
	}
	role, err := access.ParseRole(header.Get(roleHeader))
	if err != nil {
		role = access.Member // a member that reads only format 1 sends none, and has checked the role itself
	}
	grants, err := url.PathUnescape(header.Get(grantsHeader))
	if err != nil {
		role = access.Anyone
	}
	return access.Caller{Name: name, Role: role, Grants: access.Grants(grants)}, true
}
