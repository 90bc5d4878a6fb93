package rules

import (
	"slices"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// uploadedAs returns a catalog whose recording 1 has objects that end at some positions, with a byte to a message.
func uploadedAs(r *catalog.Recording, ends ...batch.Position) *catalog.Objects {
	var rows []*catalog.ObjectRow
	var first batch.Position
	for i, end := range ends {
		o := catalog.Object{End: end, Bytes: int64(end - first), StartsSegment: first%1000 == 0}
		rows = append(rows, &catalog.ObjectRow{
			Number: catalog.ObjectNumber(i + 1), Recording: r.ID, First: first, End: end, Object: o,
		})
		first = end
	}
	r.Cold = catalog.Cold{End: first, ProducersAt: first}
	return new(catalog.ObjectsOf(rows...))
}

func segmentsOfAThousand(commit batch.Position) (segments []model.Segment) {
	for first := batch.Position(0); first < commit; first += 1000 {
		segments = append(segments, model.Segment{First: first, End: min(first+1000, commit)})
	}
	return segments
}

func TestNextUpload(t *testing.T) {
	type ends = []batch.Position
	fifteen := ends{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	for what, c := range map[string]struct {
		ends            ends
		commit, goal    batch.Position
		stopped, rolled bool
		want            catalog.Range
	}{
		"nothing":                     {},
		"a tail that is not due":      {commit: 10},
		"a tail that is":              {commit: 10, goal: 5, want: catalog.Range{End: 10}},
		"only the new part of a tail": {ends: ends{10}, commit: 20, goal: 20, want: catalog.Range{First: 10, End: 20}},
		"a sealed segment":            {commit: 1001, want: catalog.Range{End: 1000}},
		"a sealed segment in pieces":  {ends: ends{10, 1000}, commit: 1001, want: catalog.Range{End: 1000}},
		"a sealed segment only once":  {ends: ends{1000}, commit: 1001},
		"the sixteenth piece":         {ends: fifteen, commit: 16, goal: 16, want: catalog.Range{End: 16}},
		"a stopped tail":              {commit: 10, stopped: true, want: catalog.Range{End: 10}},
		"a stopped tail in halves":    {ends: ends{5, 10}, commit: 10, stopped: true, want: catalog.Range{End: 10}},
		"a stopped tail and a crumb":  {ends: ends{9, 10}, commit: 10, stopped: true},
		"a day and a crumb": {
			ends: ends{9, 10}, commit: 10, stopped: true, rolled: true, want: catalog.Range{End: 10},
		},
		"a day": {ends: ends{1000, 1010}, commit: 1010, stopped: true, rolled: true},
	} {
		r := &catalog.Recording{ID: 1, Stopped: c.stopped, Stop: c.commit}
		if c.rolled {
			r.Next = 2
		}
		objects := uploadedAs(r, c.ends...)
		got, due := NextUpload(Uploads{r, objects, segmentsOfAThousand(c.commit), c.goal})
		if due != (c.want.End > 0) || due && got != c.want {
			t.Errorf("%s: got %v (%t), want %v", what, got, due, c.want)
		}
		if c.stopped && MayNeedUpload(r, objects) != due {
			t.Errorf("%s: MayNeedUpload disagrees", what)
		}
	}
}

func TestATailThatGrowsEachMinuteGoesUpFewTimes(t *testing.T) {
	const minutes = 999
	var ends []batch.Position
	var sent batch.Position
	for commit := batch.Position(1); commit <= minutes; commit++ {
		r := &catalog.Recording{ID: 1}
		next, _ := NextUpload(Uploads{r, uploadedAs(r, ends...), segmentsOfAThousand(commit), commit})
		ends = append(slices.DeleteFunc(ends, func(end batch.Position) bool { return end > next.First }), next.End)
		sent += next.End - next.First
		if next.End != commit || len(ends) > 2*mergePieces {
			t.Fatalf("after %d minutes the objects end at %v", commit, ends)
		}
	}
	if sent > 5*minutes {
		t.Errorf("%d bytes were uploaded for %d", sent, minutes)
	}
}

func TestAPointsGraceBeginsWithTheNext(t *testing.T) {
	times := []batch.Time{10, 100, 105}
	for now, want := range map[batch.Time]int{105: 0, 107: 0, 108: 1, 113: 2, 1000: 2} {
		if got := ExpiredPoints(times, now, 7); got != want {
			t.Errorf("at %d, %d points have expired, want %d", now, got, want)
		}
	}
}

func TestWhenABackupIsOverdue(t *testing.T) {
	for what, c := range map[string]struct {
		age, tried time.Duration
		failure    string
		want       bool
	}{
		"one failure":                  {2 * time.Minute, time.Hour, "503", false},
		"failures for some periods":    {4 * time.Minute, time.Hour, "503", true},
		"a long round":                 {4 * time.Minute, time.Hour, "", false},
		"a round that does not end":    {11 * time.Minute, time.Hour, "", true},
		"a quiet cluster's new leader": {time.Hour, time.Second, "", false},
	} {
		if got := isOverdue(c.age, api.ColdReport{Tried: c.tried, Every: time.Minute, Failure: c.failure}); got != c.want {
			t.Errorf("%s: got %t", what, got)
		}
	}
}
