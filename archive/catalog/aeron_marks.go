package catalog

import (
	"cmp"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// An exposed recording's batches do not say where they lie, so its byte positions can only be counted forwards
// from one that is known. Its marks are such places: the beginnings of its segments. With them no member ever
// counts from the start again, and segments that are attached get back the positions that they had.

// MaxMarks bounds a recording's marks. Beyond that they are thinned out evenly.
const MaxMarks = 1024

// Marking adds marks to an exposed recording.
type Marking struct {
	// Marks are in order. Span is that of the message before the last one.
	Marks []Mark       `json:"marks"`
	Span  batch.SpanID `json:"span"`
}

func (r *Recording) mark(m Marking) error {
	if !r.Aeron.Exposed || len(m.Marks) == 0 {
		return fault.New(fault.Invalid, "only an exposed recording takes marks, and then at least one")
	}
	if last := m.Marks[len(m.Marks)-1]; r.CursorAt(last.Position).Span != m.Span {
		return changedMeanwhile(r)
	}
	// What retention has deleted does not come back, unless an operator had detached it first.
	kept := without(r.Aeron.Marks, func(old Mark) bool {
		return r.ColdBelow <= old.Position && old.Position < r.DeletedBelow
	})
	r.Aeron.Marks = WithMarks(kept, m.Marks...)
	return nil
}

// WithMarks returns a list of marks with some more, in order and within MaxMarks. It leaves the list as it is.
func WithMarks(marks []Mark, more ...Mark) []Mark {
	marks = slices.Clone(marks)
	for _, mark := range more {
		at, known := slices.BinarySearchFunc(marks, mark.Position, compareMark)
		if !known {
			marks = slices.Insert(marks, at, mark)
		}
		if len(marks) > MaxMarks {
			spare := leastMissed(marks)
			marks = slices.Delete(marks, spare, spare+1)
		}
	}
	return marks
}

func compareMark(m Mark, position batch.Position) int { return cmp.Compare(m.Position, position) }

// leastMissed returns the index of the mark whose neighbours are nearest to each other.
func leastMissed(marks []Mark) int {
	gapWithout := func(i int) BytePosition { return marks[i+1].Byte - marks[i-1].Byte }
	least := 1
	for i := 2; i < len(marks)-1; i++ {
		if gapWithout(i) < gapWithout(least) {
			least = i
		}
	}
	return least
}

// attachMarked follows an attach in front of an exposed recording, as far down as its byte positions are known.
func (a *Aeron) attachMarked(start batch.Position) {
	at, _ := slices.BinarySearchFunc(a.Marks, start, compareMark)
	if at < len(a.Marks) && a.Marks[at].Position < a.Floor.Position {
		floor := a.Marks[at]
		a.Marks = WithMarks(a.Marks, a.Floor)
		a.lowerFloor(floor)
	}
}

// cutMarks comes before a cut moves the floor. One below the floor leaves no mark that is still true.
func (a *Aeron) cutMarks(at batch.Position) {
	a.Marks = without(a.Marks, func(m Mark) bool { return m.Position > at || at < a.Floor.Position })
}
