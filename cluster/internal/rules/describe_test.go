package rules

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func TestDescribeShowsAllThatTheCatalogSays(t *testing.T) {
	at := func(nanoseconds int64) time.Time { return time.Unix(0, nanoseconds).UTC() }
	r := catalogOf("stopped:start=10,detached=40,level=2,limit=500").Recordings.Get(1)
	r.SegmentSize = 1 << 20
	r.Created = 1
	r.StoppedAt = 2
	r.Holds = map[string]batch.Position{"audit": 50}
	r.Claims = map[string]catalog.Claim{"west": {}, "east": {}}
	r.Cuts = []catalog.Cut{{Position: 60, Time: 3}, {Position: 70, Time: 4, Lost: true}}
	r.Losses = []catalog.Loss{
		{Position: 80, End: 83, Member: "c.1", Time: 5},
		{Position: 90, End: 91, Member: "b.1", Time: 6, Acknowledged: true},
	}
	r.Leases = []catalog.Lease{{Name: "standby", Position: 45, Lapses: 7}}
	source := catalog.Source{Addresses: []string{"x:1"}, Cluster: "X", Recording: 9, Until: 100, Follow: true}
	r.Replication = &catalog.Replication{Source: source, State: catalog.ReplicationFailed, Problem: "purged"}

	want := model.Recording{
		ID: 1, Channel: "orders", Stream: 1, State: model.RecordingStopped, Start: 40, End: 100,
		SyncLevel: catalog.SyncAll, SegmentSize: 1 << 20, Created: at(1), Stopped: at(2),
		DetachedFrom:  10,
		Detached:      []catalog.Range{{First: 10, End: 40}},
		Retention:     catalog.Retention{MaxBytes: 500},
		Holds:         map[string]batch.Position{"audit": 50},
		ProducerNames: []string{"east", "west"},
		PossibleLosses: []model.PossibleLoss{ // a truncation is none
			{Position: 70, Accepted: at(4)},
			{Position: 80, Accepted: at(5), Count: 3, SetAsideOn: "c", Unacknowledged: true},
			{Position: 90, Accepted: at(6), Count: 1, SetAsideOn: "b"},
		},
		Leases: []model.Lease{{Name: "standby", Position: 45, Lapses: at(7)}},
		Replication: &model.Replication{
			State: catalog.ReplicationFailed, Source: []string{"x:1"}, SourceCluster: "X", SourceRecording: 9,
			Follow: true, Until: new(batch.Position(100)), Problem: "purged",
		},
	}
	if got := Describe(r); !reflect.DeepEqual(got, want) {
		t.Errorf("\n got: %+v\nwant: %+v", got, want)
	}
	expectRow(t, "one of the losses waits for an operator", UnacknowledgedLosses(r), "1")
}

func TestTheCatalogVouchesForAnActiveRecordingUpToItsLastSpan(t *testing.T) {
	out := Describe(catalogOf("running").Recordings.Get(1))
	expectRow(t, "that span begins at 100", fmt.Sprintf("%s to %d", out.State, out.End), "active to 100")
	expectRow(t, "and has no bound to show", UnlessUnbounded(catalog.Unbounded), "<nil>")
}

func TestSourceViewOfACopyAt100ThatEndsAt200(t *testing.T) {
	for _, row := range []struct {
		sentence string
		view     api.SourceView
		want     string
	}{
		{"the lag is unknown until the source answers", api.SourceView{Problem: "timeout"}, "timeout"},
		{"it is what the source has more", api.SourceView{Heard: true, End: 130, Live: true}, "live, 30 behind"},
		{"up to where the copy ends", api.SourceView{Heard: true, End: 500}, "100 behind"},
		{"an old answer makes it no less than 0", api.SourceView{Heard: true, End: 90}, "0 behind"},
		{"a channel that has gone on is a problem", api.SourceView{Newer: 7}, "... has gone on in recording 7, ..."},
		{"but a lesser one than any other", api.SourceView{Newer: 7, Problem: "timeout"}, "timeout"},
	} {
		out := model.Recording{End: 100, Replication: &model.Replication{}}
		AddSourceView(&out, &catalog.Replication{Source: catalog.Source{Until: 200}}, row.view)
		got := out.Replication.Problem
		if out.Replication.Live {
			got += "live, "
		}
		if lag := out.Replication.Lag; lag != nil {
			got += fmt.Sprintf("%d behind", *lag)
		}
		expectRow(t, row.sentence, got, row.want)
	}
}
