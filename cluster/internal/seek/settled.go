package seek

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// Timeline is what a search needs to know of a recording's messages. A store.Log is one.
type Timeline interface {
	End() batch.Position
	PositionAt(batch.Time) (batch.Position, error)
	TimeAt(batch.Position) (batch.Time, error)
	TimeBefore(end batch.Position) (batch.Time, error)
	Times() (oldest, newest batch.Time, err error)
}

// PlanSettled answers a query about recordings that nobody writes any more, as in a backup. So a name or a time
// means there just what it means in a cluster.
func PlanSettled(
	c *catalog.Catalog, query api.ReplayQuery, timelineOf func(*catalog.Recording) Timeline,
) (api.ReplayPlan, error) {
	return planReplay(c, query, func(recording *catalog.Recording) (openDay, error) {
		timeline := timelineOf(recording)
		locate := func(t batch.Time) (api.Located, error) {
			position, err := timeline.PositionAt(t)
			return api.Located{Position: position, Final: true}, err
		}
		return openDay{
			recording: recording,
			asOf:      c.Index,
			end:       timeline.End(),
			log:       timeline,
			locate:    locate,
			newest:    func() *catalog.Catalog { return c },
			release:   func() {},
		}, nil
	})
}
