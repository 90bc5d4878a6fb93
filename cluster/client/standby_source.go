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

// asSource is a wire.Source.
type asSource struct{ client *Client }

func init() {
	wire.SourceOf = func(c interface{ Close() }) wire.Source { return asSource{c.(*Client)} }
}

func (s asSource) Lease(ctx context.Context, lease api.StandbyLease) (time.Duration, error) {
	leased, err := post[api.Leased](ctx, s.client, api.StandbyLeasePath, lease)
	return leased.Lasts, err
}

func (s asSource) Standing(ctx context.Context) (api.SiteStanding, error) {
	return get[api.SiteStanding](ctx, s.client, api.StandingPath)
}

func (s asSource) Yield(ctx context.Context, yield catalog.Yield) (api.SiteStanding, error) {
	return post[api.SiteStanding](ctx, s.client, api.YieldPath, yield)
}

func (s asSource) OpenSupply(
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

func (s asSource) openLanes(ctx context.Context, to transport.Target, standby catalog.ClusterID) (*wire.Lanes, error) {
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
