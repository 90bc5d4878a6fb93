package catalog

import (
	"iter"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog/internal/tree"
)

// ObjectNumber numbers the rows of objects from 1, in the order in which they were entered.
type ObjectNumber uint64

// ObjectRow says that an object in the cold store holds a range of a recording's history.
type ObjectRow struct {
	Number ObjectNumber `json:"number"`
	// Recording differs from the object's after a migration, and End after a cut.
	Recording RecordingID    `json:"recording"`
	First     batch.Position `json:"first"`
	End       batch.Position `json:"end"`
	// EndByte is where the last message ends, if the recording had Aeron positions when it was uploaded.
	EndByte *BytePosition `json:"end_byte,omitempty"`
	Object  Object        `json:"object"`
}

// Key is the row's number.
func (o *ObjectRow) Key() uint64 { return uint64(o.Number) }

// Clipped reports whether the object goes on with messages that a cut has dropped from the history.
func (o *ObjectRow) Clipped() bool { return o.End < o.Object.End }

func (o *ObjectRow) place() tree.Key { return objectPlace(o.Recording, o.First) }

func objectPlace(id RecordingID, position batch.Position) tree.Key {
	return tree.Key{Group: uint64(id), Number: uint64(position)}
}

// Objects is all that a catalog knows to be in the cold store. The rows of a recording never overlap, and leave no
// gap from its Start to Recording.Uploaded. Its detached segments keep their rows.
type Objects struct {
	Table[*ObjectRow]
	places tree.Map[*ObjectRow]
}

// ObjectsOf collects objects that are in order of number.
func ObjectsOf(objects ...*ObjectRow) Objects {
	byPlace := slices.Clone(objects)
	slices.SortFunc(byPlace, func(a, b *ObjectRow) int { return a.place().Compare(b.place()) })
	var places tree.Builder[*ObjectRow]
	for _, o := range byPlace {
		places.Add(o.place(), o)
	}
	return Objects{Table: tableOf(objects), places: places.Map()}
}

// ObjectAt returns the object that holds a position of a recording, if that is uploaded.
func (c *Catalog) ObjectAt(id RecordingID, position batch.Position) (Object, bool) {
	if row := c.Objects.At(id, position); row != nil {
		return row.Object, true
	}
	return Object{}, false
}

// At returns the object that holds a position of a recording, or nil.
func (s *Objects) At(id RecordingID, position batch.Position) *ObjectRow {
	if o := s.lastUpTo(id, position); o != nil && position < o.End {
		return o
	}
	return nil
}

// Last returns the object with a recording's highest positions, or nil.
func (s *Objects) Last(id RecordingID) *ObjectRow { return s.lastUpTo(id, Unbounded) }

func (s *Objects) lastUpTo(id RecordingID, position batch.Position) *ObjectRow {
	for _, o := range s.places.DownFrom(objectPlace(id, position)) {
		if o.Recording == id {
			return o
		}
		break
	}
	return nil
}

// From yields a recording's objects that end after a position, in order of position.
func (s *Objects) From(id RecordingID, position batch.Position) iter.Seq[*ObjectRow] {
	if holder := s.At(id, position); holder != nil {
		position = holder.First
	}
	return objectsOfRecording(id, s.places.From(objectPlace(id, position)))
}

// Backward yields a recording's objects, the highest positions first.
func (s *Objects) Backward(id RecordingID) iter.Seq[*ObjectRow] {
	return objectsOfRecording(id, s.places.DownFrom(objectPlace(id, Unbounded)))
}

func objectsOfRecording(id RecordingID, rows iter.Seq2[tree.Key, *ObjectRow]) iter.Seq[*ObjectRow] {
	return func(yield func(*ObjectRow) bool) {
		for _, o := range rows {
			if o.Recording != id || !yield(o) {
				return
			}
		}
	}
}

// HasGap reports whether a recording has objects beyond a stretch that has none. An attach or a migration can
// leave such a gap, until the stretch is uploaded.
func (s *Objects) HasGap(r *Recording) bool {
	last := s.Last(r.ID)
	return last != nil && last.End > r.Uploaded()
}

func (s *Objects) add(o *ObjectRow) {
	putRow(&s.Table, o)
	s.places = tree.Put(s.places, o.place(), o)
}

func (s *Objects) drop(o *ObjectRow) {
	removeRow(&s.Table, o)
	s.places = tree.Delete(s.places, o.place())
}

// dropWithin drops a recording's objects that lie wholly within a range.
func (s *Objects) dropWithin(id RecordingID, within Range) {
	for o := range s.From(id, within.First) {
		if o.End > within.End {
			return
		}
		if o.First >= within.First {
			s.drop(o)
		}
	}
}

// cut ends a recording's objects at a position.
func (s *Objects) cut(id RecordingID, at batch.Position) {
	s.dropWithin(id, Range{at, Unbounded})
	if across := s.At(id, at); across != nil {
		clipped := *across
		clipped.End = at
		clipped.EndByte = nil
		s.add(&clipped)
	}
}

// move gives all of one recording's objects to another.
func (s *Objects) move(from, to RecordingID) {
	for o := range s.From(from, 0) {
		moved := *o
		moved.Recording = to
		s.drop(o)
		s.add(&moved)
	}
}

// Reach returns how far a recording's objects go on from a position without a gap.
func (s *Objects) Reach(id RecordingID, from batch.Position) batch.Position {
	for o := range s.From(id, from) {
		if o.First > from {
			break
		}
		from = o.End
	}
	return from
}
