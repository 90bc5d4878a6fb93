// Package service has one method for each thing that a user can ask of a member. A door decodes a
// request, says who is calling, and calls the method. The method checks the caller's role first.
//
// Unless a method says otherwise it needs this member to lead, and is fault.Unavailable if it does
// not. A door passes such requests on to the leader beforehand.
package service

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/backup"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/cursors"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
	"github.com/tapedeck/tapedeck/cluster/internal/membership"
	"github.com/tapedeck/tapedeck/cluster/internal/mirror"
	"github.com/tapedeck/tapedeck/cluster/internal/monitor"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/seek"
	"github.com/tapedeck/tapedeck/cluster/internal/segments"
	"github.com/tapedeck/tapedeck/cluster/internal/supply"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Service is what a member that has started offers. Its exported fields are set before any method is
// called, and not changed afterwards.
type Service struct {
	Self       *peer.Self
	Calls      *peer.Calls
	Raft       *consensus.Node
	Store      *store.Store
	Plane      *plane.Plane
	Clock      *clock.Clock
	IDs        ids.Source
	Leadership *epoch.Leadership
	Membership *membership.Membership
	Files      *segments.Files
	Mirror     *mirror.Mirror
	Supplier   *supply.Supplier
	Resolver   *seek.Resolver
	Monitor    *monitor.Monitor
	Cursors    *cursors.Keeper
	Backup     *backup.Keeper
	// Own is this member's client of its own cluster, for callers that cannot ride out a failover themselves.
	Own *client.Client

	// Readers and PeerReaders are apart, so that users can never starve a member's catch-up.
	Readers, PeerReaders *admission.Slots
	Settings             Settings

	readers   roster[*servedReader]
	producers roster[servedProducer]
}

// Settings are the member's settings of the same names.
type Settings struct {
	SegmentSize      int64
	MaxRecordings    int
	MaxChannelSize   int64
	ReplicationLease time.Duration
	// Guarded means that callers show credentials, so that their roles differ.
	Guarded bool
}

// Caller is who asks. If a member has passed the request on, it is still the one who asked that member.
type Caller struct {
	access.Caller
	// Address is where the request comes from.
	Address string
	// Term, if set, is the only Raft term in which the request may take effect.
	Term *raftstate.Term
}

// lead does a caller's work in the epoch that this member leads.
func lead[Out any](
	ctx context.Context, s *Service, caller Caller, work func(context.Context, *epoch.Epoch) (Out, error),
) (Out, error) {
	return epoch.Within(ctx, s.Leadership, func(ctx context.Context, e *epoch.Epoch) (Out, error) {
		// A try that was held up on its way to an earlier leader must not take effect after a later
		// leader has refused the retry.
		if caller.Term != nil && *caller.Term != e.Term {
			var none Out
			return none, fault.New(fault.Unavailable, "the request was meant for the leader of another term; try again")
		}
		return work(ctx, e)
	})
}

// leadConfirmed is lead for work whose answer must reflect every change completed before the call. The
// work gets such a catalog.
func leadConfirmed[Out any](
	ctx context.Context, s *Service, caller Caller,
	work func(context.Context, *epoch.Epoch, *catalog.Catalog) (Out, error),
) (Out, error) {
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (Out, error) {
		c, err := e.Confirm(ctx)
		if err != nil {
			var none Out
			return none, err
		}
		return work(ctx, e, c)
	})
}
