package rules

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// threeSegments have 100 bytes each.
var threeSegments = []model.Segment{
	{First: 10, End: 20, Bytes: 100}, {First: 20, End: 30, Bytes: 100}, {First: 30, End: 40, Bytes: 100},
}

func TestRetainFrom(t *testing.T) {
	const now, unreadable = batch.Time(1000), -1
	type limits = catalog.Retention
	type ages = [3]time.Duration // of each segment's last message
	old := ages{90, 80, 70}
	held := func(a *Aging) { a.NeededFrom = 29 }
	growing := func(a *Aging) { a.End = 41 }
	for _, row := range []struct {
		sentence string
		limits   limits
		ages     ages
		adjust   func(*Aging)
		want     string
	}{
		{"without limits everything stays", limits{}, old, nil, "10"},
		{"a recording may fill its size limit", limits{MaxBytes: 300}, old, nil, "10"},
		{"the oldest segments go until it fits", limits{MaxBytes: 200}, old, nil, "20"},
		{"a size limit keeps the newest segment", limits{MaxBytes: 1}, old, nil, "30"},
		{"a segment goes when its last message is too old", limits{MaxAge: 80}, old, nil, "20"},
		{"an age limit takes the newest too", limits{MaxAge: 1}, old, nil, "40"},
		{"unless that has uncommitted messages", limits{MaxAge: 1}, old, growing, "30"},
		{"a young segment shields older ones after it", limits{MaxAge: 50}, ages{90, 10, 90}, nil, "20"},
		{"either limit is enough", limits{MaxBytes: 200, MaxAge: 50}, ages{10, 90, 10}, nil, "30"},
		{"a segment stays while one of its messages is needed", limits{MaxBytes: 1, MaxAge: 1}, old, held, "20"},
		{"an unreadable time ends the search", limits{MaxAge: 1}, ages{90, unreadable, 70}, nil, "20, unreadable"},
		{"a size limit reads no time", limits{MaxBytes: 200}, ages{unreadable, unreadable, unreadable}, nil, "20"},
	} {
		aging := Aging{Start: 10, Segments: threeSegments, Bytes: 300, End: 40, NeededFrom: catalog.Unbounded}
		aging.TimeBefore = func(end batch.Position) (batch.Time, error) {
			age := row.ages[(end-20)/10]
			if age == unreadable {
				return 0, errors.New("unreadable")
			}
			return now - batch.Time(age), nil
		}
		if row.adjust != nil {
			row.adjust(&aging)
		}
		start, err := RetainFrom(aging, row.limits, now)
		got := fmt.Sprint(start)
		if err != nil {
			got += ", " + err.Error()
		}
		expectRow(t, row.sentence, got, row.want)
	}
}

func TestALimitOfZeroIsNoLimit(t *testing.T) {
	expectRow(t, "on size", TooLarge(catalog.Retention{MaxAge: 1}, 1<<60), "false")
	expectRow(t, "on age", TooOld(catalog.Retention{MaxBytes: 1}, 0, 1<<60), "false")
}

func TestRetentionPaused(t *testing.T) {
	for _, row := range []struct {
		sentence, recording string
		format              catalog.Format
		want                string
	}{
		{"format 1 cannot spare detached segments", "running:detached=40,limit=1", catalog.Format1, "true"},
		{"format 2 can", "running:detached=40,limit=1", catalog.Format2, "false"},
		{"purged segments need no sparing", "running:start=40,limit=1", catalog.Format1, "false"},
		{"without limits there is nothing to pause", "running:detached=40", catalog.Format1, "false"},
	} {
		c := catalogOf(row.recording)
		c.RaisedTo = row.format
		expectRow(t, row.sentence, RetentionPaused(c, c.Recordings.Get(1)), row.want)
	}
}

func TestDetachUpTo(t *testing.T) {
	r := catalogOf("running:start=10").Recordings.Get(1)
	for _, row := range []struct {
		sentence string
		before   batch.Position
		want     string
	}{
		{"the start itself detaches nothing", 10, "10"},
		{"the segment with the position stays", 29, "20"},
		{"and may begin there", 30, "30"},
		{"the newest segment stays even at the end", 40, "30"},
		{"a position below the start is refused", 9, "out_of_range@10: ... use one from 10 to 40"},
		{"as is one that is not committed", 41, "out_of_range@40: ..."},
	} {
		expectRow(t, row.sentence, answerOf(DetachUpTo(r, threeSegments, row.before, 40)), row.want)
	}
}
