package rules

import (
	"errors"
	"math"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

func TestFrameRange(t *testing.T) {
	const start, end, endless = 64, 640, math.MaxInt64
	for _, c := range []struct {
		stopped     bool
		position    catalog.BytePosition
		length      int64
		from, limit catalog.BytePosition
		err         error
	}{
		{false, -1, -1, start, endless, nil},
		{true, -1, -1, start, end, nil},
		{false, 96, -2, 96, end, nil},
		{false, end, endless, end, endless, nil},
		{false, 96, 1000, 96, 1096, nil},
		{true, 96, endless, 96, end, nil},
		{true, 96, 0, 96, 96, nil},
		{true, 96, -3, 0, 0, fault.Invalid},
		{true, 1, -1, 0, 0, fault.Invalid},
		{true, -32, -1, 0, 0, fault.OutOfRange},
		{true, end, -1, 0, 0, fault.OutOfRange},
		{false, end + 32, -1, 0, 0, fault.OutOfRange},
	} {
		r := &catalog.Recording{Stopped: c.stopped, Aeron: &catalog.Aeron{Start: start}}
		from, limit, err := FrameRange(r, api.FindFrames{Position: c.position, Length: c.length}, end)
		if from != c.from || limit != c.limit || !errors.Is(err, c.err) {
			t.Errorf("%+v: got %d to %d, %v", c, from, limit, err)
		}
	}
}

func TestTheTermGrowsToTakeAMessageUnlessItWasChosen(t *testing.T) {
	for _, c := range []struct {
		length       int
		chosen, want int32
	}{
		{2 << 20, 0, 16 << 20},
		{2<<20 + 1, 0, 32 << 20},
		{16 << 20, 0, 128 << 20},
		{16<<20 + 1, 1 << 30, 0},
		{8 << 10, 64 << 10, 64 << 10},
		{8<<10 + 1, 64 << 10, 0},
	} {
		request := api.Expose{TermLength: c.chosen}
		g, _, _ := Exposure(&catalog.Recording{}, request)
		g, err := WithRoomFor(c.length, g, request)
		if errors.Is(err, fault.TooLarge) != (c.want == 0) || err == nil && g.TermLength != c.want {
			t.Errorf("%+v: got %d, %v", c, g.TermLength, err)
		}
	}
}

func TestARecordingWhoseStartMovedDuringTheCountIsExposedFromThere(t *testing.T) {
	marks := []catalog.Mark{{Position: 0}, {Position: 10, Byte: 640}, {Position: 20, Byte: 1280}}
	end := catalog.Mark{Position: 25, Byte: 1600}
	entry, found := Exposed(&catalog.Recording{Start: 10}, catalog.Geometry{}, marks, end)
	if !found || entry.Floor != marks[1] || len(entry.Marks) != 2 || entry.Tail != end {
		t.Errorf("got %+v", entry)
	}
	if _, found := Exposed(&catalog.Recording{Start: 15}, catalog.Geometry{}, marks, end); found {
		t.Error("a start without a mark has a byte position")
	}
}
