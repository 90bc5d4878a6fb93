package wire

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// Source is what a standby's leader asks of its source.
type Source interface {
	// Lease enters or renews a standby, and returns how long that lasts.
	Lease(ctx context.Context, lease api.StandbyLease) (time.Duration, error)
	// Standing asks where the cluster stands among its sites.
	Standing(ctx context.Context) (api.SiteStanding, error)
	// Yield tells the cluster that another is taking over, or has.
	Yield(ctx context.Context, yield catalog.Yield) (api.SiteStanding, error)
	// OpenSupply opens a standby's stream at the member that a reader would choose, but for one to avoid.
	OpenSupply(ctx context.Context, standby catalog.ClusterID, avoid catalog.MemberID) (*Lanes, catalog.MemberID, error)
}

// SourceOf returns the Source that a *client.Client reaches. Package client sets it. If that package exported these
// calls, they and their types would be promised to users.
var SourceOf func(client interface{ Close() }) Source
