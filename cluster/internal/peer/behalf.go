package peer

import (
	"context"
	"net/http"
	"net/url"

	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/transport"
)

// These carry the first caller's name, percent-encoded, and its role in a request that a member passes on.
const (
	callerHeader = "Tapedeck-Caller"
	roleHeader   = "Tapedeck-Role"
)

// NameCaller makes a request's header say whom a member sends it for.
func NameCaller(header http.Header, caller access.Caller) {
	header.Set(callerHeader, url.PathEscape(caller.Name))
	header.Set(roleHeader, caller.Role.String())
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
	if err != nil || name == "" {
		return access.Caller{}, false
	}
	role, err := access.ParseRole(header.Get(roleHeader))
	if err != nil {
		role = access.Member // a member that reads only format 1 sends none, and has checked the role itself
	}
	return access.Caller{Name: name, Role: role}, true
}
