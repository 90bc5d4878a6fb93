package transport

import (
	"net/http"
	"net/url"
	"strconv"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	clusterHeader = "Tapedeck-Cluster" // in a request, percent-encoded: the cluster that it is meant for
	memberHeader  = "Tapedeck-Member"  // likewise, the member
	fromHeader    = "Tapedeck-From"    // likewise, the address of the member that calls
	versionHeader = "Tapedeck-Version" // in every response: the newest protocol that the member speaks
)

// Identity names a member of a cluster.
type Identity struct {
	Cluster catalog.ClusterID
	Member  catalog.MemberID
}

// Target is an address, HOST:PORT or "unix:/path", and who must be there. An empty Cluster or
// Member accepts any.
type Target struct {
	Address string
	Identity
}

// Guard refuses a request that is meant for another cluster or member, and marks every response as
// Tapedeck's.
func Guard(self func() Identity, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mark(w.Header())
		if err := self().admit(r.Header); err != nil {
			WriteError(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// MeantFor returns whom a request's headers name.
func MeantFor(h http.Header) Identity {
	return Identity{
		Cluster: catalog.ClusterID(escapedHeader(h, clusterHeader)),
		Member:  catalog.MemberID(escapedHeader(h, memberHeader)),
	}
}

// From returns the address that a calling member gives as its own, if it gives one.
func From(h http.Header) string { return escapedHeader(h, fromHeader) }

func (id Identity) admit(h http.Header) error {
	meant := MeantFor(h)
	cluster, member := meant.Cluster, meant.Member
	switch {
	case cluster != "" && id.Cluster != "" && cluster != id.Cluster:
		return fault.New(fault.WrongTarget,
			"this address belongs to cluster %q, not to cluster %q: check the address", id.Cluster, cluster)
	case member != "" && member != id.Member:
		return fault.New(fault.WrongTarget,
			"this address belongs to member %q, not to member %q, which has moved or lost its data", id.Member, member)
	case cluster != "" && id.Cluster == "":
		return fault.New(fault.Unavailable, "member %q has not joined a cluster yet: try again", id.Member)
	}
	return nil
}

// address makes h name id, and nobody that it named before.
func (id Identity) address(h http.Header) {
	setEscapedHeader(h, clusterHeader, string(id.Cluster))
	setEscapedHeader(h, memberHeader, string(id.Member))
}

func setEscapedHeader(h http.Header, name, value string) {
	if value == "" {
		h.Del(name)
		return
	}
	h.Set(name, url.PathEscape(value))
}

func escapedHeader(h http.Header, name string) string {
	if value, err := url.PathUnescape(h.Get(name)); err == nil {
		return value
	}
	return h.Get(name)
}

func mark(h http.Header) { h.Set(versionHeader, strconv.Itoa(version)) }

func marked(h http.Header) bool { return h.Get(versionHeader) != "" }
