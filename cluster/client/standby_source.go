package client

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// AsSource is what a standby's leader asks of its source. It is for Tapedeck's own use.
type AsSource struct{ client *Client }

// SourceOf returns the calls of a standby that reaches its source through a client. It is for Tapedeck's own use.
func SourceOf(c *Client) AsSource { return AsSource{c} }

// Lease enters or renews a standby, and returns how long that lasts.
func (s AsSource) Lease(ctx context.Context, lease api.StandbyLease) (time.Duration, error) {
	leased, err := post[api.Leased](ctx, s.client, api.StandbyLeasePath, lease)
	return leased.Lasts, err
}

// Standing asks where the cluster stands among its sites.
func (s AsSource) Standing(ctx context.Context) (api.SiteStanding, error) {
	return get[api.SiteStanding](ctx, s.client, api.StandingPath)
}

// Yield tells the cluster that another is taking over, or has.
func (s AsSource) Yield(ctx context.Context, yield catalog.Yield) (api.SiteStanding, error) {
	return post[api.SiteStanding](ctx, s.client, api.YieldPath, yield)
}

// OpenSupply opens a standby's stream at the member that a reader would choose, but for one to avoid.
func (s AsSource) OpenSupply(
	ctx context.Context, open wire.SupplyOpen, avoid catalog.MemberID,
) (*transport.Conn, catalog.MemberID, error) {
	directory := s.client.directory
	answered, err := directory.askAll(ctx, 0)
	if err != nil {
		return nil, "", err
	}
	if avoid != "" {
		directory.shun(avoid)
	}
	targets, _ := directory.all()
	if len(targets) == 0 {
		return nil, "", fault.New(fault.Unavailable, "the members have not formed a cluster yet")
	}
	sortForReading(targets, answered, directory.current().Member)
	directory.putShunnedLast(targets)
	for _, to := range targets {
		var opened stream[wire.SupplyOpened]
		opened, err = openStream[wire.SupplyOpened](ctx, directory, to, api.SupplyPath, open)
		if err == nil || !transient(err) {
			return opened.conn, to.Member, err
		}
	}
	return nil, "", err
}
