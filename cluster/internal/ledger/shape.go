package ledger

import (
	"hash/fnv"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Shape is a hash of all in a recording's state that decides which files it has. It is never 0.
type Shape uint64

// ShapeOf gives two states of a stopped recording the same shape if whole files of one are whole files of
// the other, as after a change of its name or its holds.
func ShapeOf(r *catalog.Recording) Shape {
	var stopped, lastCut, lastMove uint64
	if r.Stopped {
		stopped = 1
	}
	for _, cut := range r.Cuts {
		// A forced promotion notes such a loss on every recording. One that took messages has moved the stop.
		if onlyPossible := cut.Lost && cut.Position == r.Stop; !onlyPossible {
			lastCut = uint64(cut.Index)
		}
	}
	if len(r.Moves) > 0 {
		lastMove = uint64(r.Moves[len(r.Moves)-1].Index)
	}
	fields := [...]uint64{
		stopped, uint64(r.Tag), uint64(r.DeletedBelow), uint64(r.Start), uint64(r.Stop),
		uint64(r.LastSpan().ID), lastCut, lastMove,
	}
	encoded := make([]byte, 0, 8*len(fields))
	for _, field := range fields {
		encoded = le.AppendUint64(encoded, field)
	}
	if r.HasColdPart() { // only then, so that the shapes which earlier releases have saved still match
		encoded = le.AppendUint64(encoded, uint64(r.LocalFrom))
	}
	hash := fnv.New64a()
	_, _ = hash.Write(encoded) // a hash does not fail
	return Shape(max(hash.Sum64(), 1))
}
