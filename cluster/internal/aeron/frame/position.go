package frame

import (
	"math/bits"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

type (
	// Position is a byte offset in a stream.
	Position = catalog.BytePosition
	// Geometry is how a stream is cut into terms and frames. The functions here expect one that passes its Check.
	Geometry = catalog.Geometry
)

// LongestMessage is the limit on one message, however long the terms are.
const LongestMessage = 16 << 20

// Align rounds a length up to where the next frame may begin.
func Align[N ~int | ~int32 | ~int64](n N) N {
	return (n + catalog.FrameAlignment - 1) &^ (catalog.FrameAlignment - 1)
}

// PositionOf returns the position that a term id and an offset stand for. It is negative for a term before the first.
func PositionOf(g Geometry, termID, termOffset int32) Position {
	terms := termID - g.InitialTermID // in 32 bits, because term ids wrap
	return Position(terms)*Position(g.TermLength) + Position(termOffset)
}

// TermOf is the inverse of PositionOf.
func TermOf(g Geometry, p Position) (termID, termOffset int32) {
	terms := p >> bits.TrailingZeros32(uint32(g.TermLength))
	return g.InitialTermID + int32(terms), int32(p) & (g.TermLength - 1)
}

// TermEnd returns where the term that holds p ends.
func TermEnd(g Geometry, p Position) Position {
	return (p | Position(g.TermLength-1)) + 1
}

// MaxMessage returns the length of the longest message that a stream can carry.
func MaxMessage(g Geometry) int { return min(int(g.TermLength)/8, LongestMessage) }

// FramedLength returns how far a message advances the position, with the headers of all its fragments.
func FramedLength(g Geometry, messageLength int) int {
	payload := int(g.MTU) - HeaderLength
	full, rest := messageLength/payload, messageLength%payload
	length := full * int(g.MTU)
	if rest > 0 || full == 0 {
		length += Align(HeaderLength + rest)
	}
	return length
}
