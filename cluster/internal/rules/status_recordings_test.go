package rules

import (
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

func TestAStatusListsFewOfManyStoppedRecordings(t *testing.T) {
	c := &catalog.Catalog{}
	put := func(id catalog.RecordingID, r catalog.Recording) {
		r.ID, r.Spans = id, []catalog.Span{{ID: 1}}
		c.Recordings.Put(&r)
	}
	put(1, catalog.Recording{})
	for id := catalog.RecordingID(2); id <= fewStopped+1; id++ {
		put(id, catalog.Recording{Stopped: true})
	}
	if shown := ShownInStatus(c, nil); len(shown) != fewStopped+1 {
		t.Errorf("with few stopped recordings, %d of %d are listed", len(shown), fewStopped+1)
	}

	const last = fewStopped + 2
	put(last, catalog.Recording{Stopped: true})
	put(2, catalog.Recording{Stopped: true, Losses: []catalog.Loss{{End: 1}}})
	put(3, catalog.Recording{Stopped: true, Losses: []catalog.Loss{{End: 1, Acknowledged: true}}})
	put(4, catalog.Recording{Stopped: true, Replication: &catalog.Replication{State: catalog.ReplicationFailed}})
	found := Reports{"n1.a": {PlaneReport: api.PlaneReport{Losses: []api.FoundLoss{{Recording: 5}}}}}
	want := []catalog.RecordingID{1, 2, 4, 5}
	for id := catalog.RecordingID(last - newestStopped + 1); id <= last; id++ {
		want = append(want, id)
	}
	var got []catalog.RecordingID
	for _, r := range ShownInStatus(c, found) {
		got = append(got, r.ID)
	}
	if !slices.Equal(got, want) {
		t.Errorf("listed %v, want %v", got, want)
	}
}
