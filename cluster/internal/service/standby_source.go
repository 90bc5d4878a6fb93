package service

import (
	"cmp"
	"context"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/mirror"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// A standby gets all that the cluster has, and may take its place. So all that it asks needs the role admin.

// SupplyStandby serves a standby's stream. Any member serves one.
func (s *Service) SupplyStandby(ctx context.Context, caller Caller, conn *transport.Conn, open wire.SupplyOpen) error {
	if err := caller.Needs(access.Admin); err != nil {
		return err
	}
	// It counts with the members, so that readers can never starve it.
	release, err := s.takeSlot(s.PeerReaders, admission.Host(caller.Address))
	if err != nil {
		return err
	}
	defer release()
	return s.Supplier.Serve(ctx, conn, open)
}

// SiteStanding tells another site where this one stands.
func (s *Service) SiteStanding(ctx context.Context, caller Caller) (api.SiteStanding, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return api.SiteStanding{}, err
	}
	return leadConfirmed(ctx, s, caller,
		func(_ context.Context, _ *epoch.Epoch, c *catalog.Catalog) (api.SiteStanding, error) {
			return s.standingIn(c), nil
		})
}

func (s *Service) standingIn(c *catalog.Catalog) api.SiteStanding {
	return api.SiteStanding{Standing: c.Site.Of(s.Self.Cluster()), Partner: c.Site.Partner, Promoted: c.Site.Promoted}
}

// LeaseToStandby makes retention wait for a standby.
func (s *Service) LeaseToStandby(ctx context.Context, caller Caller, request api.StandbyLease) (api.Leased, error) {
	if err := cmp.Or(caller.Needs(access.Admin), mirror.CheckPartner(request.Standby)); err != nil {
		return api.Leased{}, err
	}
	lasts := s.Settings.ReplicationLease
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.Leased, error) {
		lease := catalog.StandbyLease{
			Standby: request.Standby, Family: s.standingIn(s.Store.Applied()).Family,
			Lapses: s.Clock.Now() + batch.Time(lasts), Copied: request.Copied,
		}
		return api.Leased{Lasts: lasts}, e.Commit(ctx, catalog.Mutation{Site: &catalog.SiteChange{Lease: &lease}})
	})
}

// Yield gives way to a site that is taking over, or has. Repeating it changes nothing.
func (s *Service) Yield(ctx context.Context, caller Caller, request catalog.Yield) (api.SiteStanding, error) {
	if err := cmp.Or(caller.Needs(access.Admin), mirror.CheckPartner(request.To)); err != nil {
		return api.SiteStanding{}, err
	}
	if !request.Stage.IsKnown() || request.Delay < 0 || request.To.Cluster == s.Self.Cluster() {
		return api.SiteStanding{}, fault.New(fault.Invalid, "only another site's leader can ask a cluster to give way")
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, _ *catalog.Catalog) (api.SiteStanding, error) {
			err := s.Mirror.Yield(ctx, e, catalog.Mutation{Caller: caller.Name}, request)
			return s.standingIn(s.Store.Applied()), err
		})
}
