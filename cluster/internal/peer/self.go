// Package peer declares each call between members once, and sends it to one member or to all. A call
// that a member makes to itself does not touch the network.
package peer

import (
	"cmp"
	"context"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// Timeout is how long a member may be silent before it counts as down.
const Timeout = time.Second

// The refusals of a member that is stopping. The second is for a change that may have been made.
var (
	ErrStopping          = fault.New(fault.Unavailable, "the member is stopping")
	ErrStoppingUncertain = fault.New(fault.OutcomeUnknown, "the member is stopping")
)

// Self is this process as the other members know it. Its fields do not change once it is in use.
type Self struct {
	Name string
	// Address is where the others reach it.
	Address string
	// Process is random for each start, and so tells a member from a copy of it.
	Process   string
	Version   string
	MaxFormat catalog.Format
	Dialer    *transport.Dialer
	Life      *wait.Life

	identity atomic.Pointer[transport.Identity]
	stopping atomic.Bool
}

// SetIdentity says who the member is. That changes only before Raft runs.
func (s *Self) SetIdentity(identity transport.Identity) { s.identity.Store(&identity) }

// Identity returns the member's id and its cluster's, which is empty until it belongs to one.
func (s *Self) Identity() transport.Identity { return *s.identity.Load() }

// ID returns the member's id.
func (s *Self) ID() catalog.MemberID { return s.identity.Load().Member }

// Cluster returns the id of the member's cluster.
func (s *Self) Cluster() catalog.ClusterID { return s.identity.Load().Cluster }

// BeginStopping notes that an orderly stop has begun, so that no leader hands over to this member.
func (s *Self) BeginStopping() { s.stopping.Store(true) }

// Stopping reports whether an orderly stop has begun.
func (s *Self) Stopping() bool { return s.stopping.Load() }

// Hello is what the member can say of itself before Raft runs.
func (s *Self) Hello() api.Hello {
	identity := s.Identity()
	return api.Hello{
		Cluster:   identity.Cluster,
		Member:    identity.Member,
		Members:   raftstate.Servers{},
		MaxFormat: s.MaxFormat,
		Process:   s.Process,
	}
}

// Target says how to reach a member of this cluster, and nobody else who has its address.
func (s *Self) Target(member raftstate.Server) transport.Target {
	identity := transport.Identity{Cluster: s.Cluster(), Member: member.ID}
	return transport.Target{Address: member.Address, Identity: identity}
}

// Targets is Target for several members.
func (s *Self) Targets(members raftstate.Servers) []transport.Target {
	targets := make([]transport.Target, len(members))
	for i, member := range members {
		targets[i] = s.Target(member)
	}
	return targets
}

// CutShort tells when a poll's missing answers say nothing about the members that owe them, since
// this member stopped waiting.
func (s *Self) CutShort(ctx context.Context) error {
	cause := cmp.Or(context.Cause(s.Life.Context()), context.Cause(ctx))
	if cause == nil {
		return nil
	}
	return fault.New(fault.Unavailable, "%s stopped waiting for the members' answers (%v); try again", s.Name, cause)
}

// CheckAddress insists on an address that another host could dial.
func CheckAddress(setting, address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil || port == "" || strings.ContainsAny(address, "/@ ") {
		return fault.New(fault.Invalid, "%s: %q is not an address; write it as HOST:PORT", setting, address)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return fault.New(fault.Invalid,
			"%s: other members cannot dial %q; set advertise to this host's own HOST:PORT", setting, address)
	}
	return nil
}
