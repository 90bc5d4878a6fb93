package rules

import (
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// putDays gives a catalog some days of one chain. Each had 10 messages and 100 bytes, and the last is active.
func putDays(c *catalog.Catalog, first, last catalog.RecordingID) {
	for id := first; id <= last; id++ {
		r := &catalog.Recording{
			ID: id, Chain: 1, Spans: []catalog.Span{{ID: 1}}, Start: batch.Position(10 * (id - 1)),
			DaysBefore: int(id - 1), BytesBefore: 100 * int64(id-1),
		}
		if id > first {
			r.Previous = id - 1
		}
		if id < last {
			r.Next, r.Stopped, r.Stop = id+1, true, r.Start+10
		}
		c.Recordings.Put(r)
	}
}

func TestAChannelCoversTheDaysThatAreLeft(t *testing.T) {
	for _, row := range []struct {
		first, last catalog.RecordingID
		bytes       int64
	}{{1, 1, 7}, {1, 2, 14}, {1, 5, 314}, {4, 9, 414}, {9, 9, 7}} {
		c := &catalog.Catalog{}
		putDays(c, row.first, row.last)
		got := DescribeChannel(c, Describe(c.Recordings.Get(row.last)), func(catalog.RecordingID) int64 { return 7 })
		if got.Days != int(row.last-row.first+1) || got.Bytes != row.bytes || got.Start != batch.Position(10*(row.first-1)) {
			t.Errorf("days %d to %d make %+v", row.first, row.last, got)
		}
	}
}

func TestAStatusLeavesOutDaysThatHaveRolled(t *testing.T) {
	c := &catalog.Catalog{}
	putDays(c, 1, 50)
	if shown := ShownInStatus(c, nil); len(shown) != 1 || shown[0].ID != 50 {
		t.Errorf("it lists %d recordings", len(shown))
	}
}

func TestBusiestFirst(t *testing.T) {
	on := func(channel string) *catalog.Recording { return &catalog.Recording{Channel: channel} }
	want := []*ActiveChannel{
		{Current: on("z"), Blocked: true},
		{Current: on("y"), Rate: 9},
		{Current: on("x"), Rate: 0.2, Producers: []string{"p", "q"}},
		{Current: on("w"), Producers: []string{"p"}},
		{Current: on("a")},
		{Current: on("b")},
	}
	got := slices.Clone(want)
	slices.Reverse(got)
	if slices.SortFunc(got, BusiestFirst); !slices.Equal(got, want) {
		t.Errorf("the order is %v, want %v", got, want)
	}
}
