package catalog

import (
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
)

func markAt(position int) Mark { return Mark{batch.Position(position), BytePosition(64 * position)} }

func TestMarksAreThinnedOutEvenly(t *testing.T) {
	const count = 8 * MaxMarks
	var more []Mark
	for position := range count {
		more = append(more, markAt(position))
	}
	marks := WithMarks(nil, more...)
	if len(marks) != MaxMarks || marks[0] != markAt(0) || marks[MaxMarks-1] != markAt(count-1) {
		t.Fatalf("%d marks from %v to %v", len(marks), marks[0], marks[len(marks)-1])
	}
	for i := range MaxMarks - 1 {
		if gap := marks[i+1].Position - marks[i].Position; gap < 1 || gap > 2*count/MaxMarks {
			t.Fatalf("%v is followed by %v", marks[i], marks[i+1])
		}
	}
}

func TestAnAttachGoesDownToTheLowestMarkThatItBringsBack(t *testing.T) {
	for start, want := range map[batch.Position]Mark{0: markAt(10), 10: markAt(10), 15: markAt(20), 25: markAt(30)} {
		a := Aeron{Exposed: true, Floor: markAt(10), Start: 640, DeletedBelow: 640, Marks: []Mark{markAt(20)}}
		a.raiseFloor(markAt(30))
		a.attachMarked(start)
		if a.Floor != want || a.Start != want.Byte {
			t.Errorf("attached from %d, the floor is %v and the start %d", start, a.Floor, a.Start)
		}
	}
}

func TestACutDropsTheMarksThatItMakesFalse(t *testing.T) {
	all := []Mark{markAt(10), markAt(20), markAt(30)}
	for at, want := range map[batch.Position][]Mark{35: all, 30: all, 29: all[:2], 15: nil} {
		a := Aeron{Exposed: true, Floor: markAt(20), Marks: all}
		if a.cut(at, nil); !slices.Equal(a.Marks, want) {
			t.Errorf("a cut at %d leaves %v", at, a.Marks)
		}
	}
}
