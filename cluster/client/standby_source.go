package client

import (
	"context"
	"crypto/rand"
	"time"

	"golang.org/x/sync/errgroup"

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
	ctx context.Context, standby catalog.ClusterID, avoid catalog.MemberID,
) (*wire.Lanes, catalog.MemberID, error) {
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
		var lanes *wire.Lanes
		lanes, err = s.openLanes(ctx, to, standby)
		if err == nil || !transient(err) {
			return lanes, to.Member, err
		}
	}
	return nil, "", err
}

func (s AsSource) openLanes(ctx context.Context, to transport.Target, standby catalog.ClusterID) (*wire.Lanes, error) {
	const limit = 3 * time.Second // which a frozen member costs
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	lanes := &wire.Lanes{Conns: make([]*transport.Conn, wire.LaneCount)}
	stream := rand.Text()
	opening, ctx := errgroup.WithContext(ctx)
	for lane := range lanes.Conns {
		opening.Go(func() (err error) {
			open := wire.SupplyOpen{Standby: standby, Stream: stream, Lane: lane}
			lanes.Conns[lane], _, err = wire.Dial[wire.SupplyOpened](ctx, s.client.dialer, to, api.SupplyPath, open)
			return err
		})
	}
	if err := opening.Wait(); err != nil {
		lanes.Close()
		return nil, err
	}
	return lanes, nil
}
