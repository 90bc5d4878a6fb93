package seek

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

func TestATimeRangeOfAStoppedChannelIsOfItsRecording(t *testing.T) {
	stopped := &catalog.Recording{ID: 7, Channel: "orders", Stopped: true, Spans: []catalog.Span{{ID: 1}}}
	c := &catalog.Catalog{Recordings: catalog.RecordingsOf(stopped)}
	open := func(r *catalog.Recording) (openDay, error) {
		return openDay{
			recording: r,
			log:       &store.Log{},
			locate:    func(batch.Time) (api.Located, error) { return api.Located{}, nil },
			newest:    func() *catalog.Catalog { return c },
			release:   func() {},
		}, nil
	}
	for _, follow := range []bool{false, true} {
		query := api.ReplayQuery{Channel: "orders", Since: new(batch.Time(100))}
		query.Follow = follow
		plan, err := planReplay(c, query, open)
		if err != nil || plan.Recording != stopped.ID || plan.Follow != follow {
			t.Errorf("with follow %t, the plan is %+v: %v", follow, plan, err)
		}
	}
}
