package segments

import (
	"math"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
)

func TestAStoppedRecordingIsLookedAtOnlyWhenItIsDue(t *testing.T) {
	one := ledger.Rest{End: 10, Bytes: 100, FirstEnd: 10, FirstNewest: 1000}
	two := ledger.Rest{End: 10, Bytes: 100, FirstEnd: 5, FirstNewest: 1000}
	held := map[string]batch.Position{"audit": 4}
	tests := map[string]struct {
		rest      ledger.Rest
		recording catalog.Recording
		// now is at 1100, and later at 2000.
		dueNow, dueLater bool
		looks            int
	}{
		"no limits":            {two, catalog.Recording{}, false, false, 0},
		"small enough":         {two, catalog.Recording{Retention: catalog.Retention{MaxBytes: 100}}, false, false, 1},
		"too large":            {two, catalog.Recording{Retention: catalog.Retention{MaxBytes: 99}}, true, true, 3},
		"one segment is kept":  {one, catalog.Recording{Retention: catalog.Retention{MaxBytes: 99}}, false, false, 1},
		"it grows old":         {one, catalog.Recording{Retention: catalog.Retention{MaxAge: 500}}, false, true, 2},
		"the longest age":      {one, catalog.Recording{Retention: catalog.Retention{MaxAge: math.MaxInt64}}, false, false, 1},
		"too old, but held":    {two, catalog.Recording{Retention: catalog.Retention{MaxAge: 5}, Holds: held}, false, false, 3},
		"not at rest, so open": {ledger.Rest{}, catalog.Recording{Retention: catalog.Retention{MaxAge: 500}}, true, true, 3},
	}
	for name, test := range tests {
		r := test.recording
		r.ID, r.Stopped, r.Stop, r.Spans = 1, true, 10, []catalog.Span{{ID: 1}}
		c := &catalog.Catalog{Recordings: catalog.RecordingsOf(&r)}
		looks := 0
		x := expiries{resting: func(catalog.RecordingID) (ledger.Rest, bool) {
			looks++
			return test.rest, test.rest != ledger.Rest{}
		}}
		due := func(now batch.Time) bool { return len(slices.Collect(x.due(c, now))) > 0 }
		now, again, later := due(1100), due(1101), due(2000)
		if now != test.dueNow || again != test.dueNow || later != test.dueLater || looks != test.looks {
			t.Errorf("%s: due %t, %t and %t after %d looks; want %t, %[6]t and %t after %d",
				name, now, again, later, looks, test.dueNow, test.dueLater, test.looks)
		}
	}
}

func TestAChangeMakesAStoppedRecordingDue(t *testing.T) {
	x := expiries{resting: func(catalog.RecordingID) (ledger.Rest, bool) {
		return ledger.Rest{End: 10, Bytes: 100, FirstEnd: 5}, true
	}}
	var c catalog.Catalog
	for _, limit := range []int64{100, 99} {
		next := c
		next.Recordings.Put(&catalog.Recording{
			ID: 1, Stopped: true, Stop: 10, Spans: []catalog.Span{{ID: 1}}, Retention: catalog.Retention{MaxBytes: limit},
		})
		c = next
		if due := len(slices.Collect(x.due(&next, 1))) > 0; due != (limit < 100) {
			t.Errorf("with a limit of %d for 100 bytes, due is %t", limit, due)
		}
	}
}
