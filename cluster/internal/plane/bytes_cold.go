package plane

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
)

// coldScan is how many bytes of the stream are sooner read from the cold store than searched, a request at a time.
const coldScan = 4 << 20

// coldMarks returns the furthest usable end of an object in the cold part, or else best, and the nearest that is not
// usable, or else zero. The catalog has their byte positions, so this reads nothing.
func (s byteSearch) coldMarks(best catalog.Mark, usable func(catalog.Mark) bool) (below, above catalog.Mark) {
	if !s.recording.HasColdPart() {
		return best, above
	}
	objects := &s.replica.plane.store.Applied().Objects
	low, high := max(best.Position, s.recording.Start), s.recording.LocalFrom
	for low < high {
		row := objects.At(s.recording.ID, low+(high-low)/2)
		switch {
		case row == nil: // it has just been purged
			return best, above
		case row.EndByte == nil && usable(catalog.Mark{Position: row.End, Byte: best.Byte}):
			// It was cut, or uploaded before the recording was exposed. Later rows may still help.
			low = row.End
		case row.EndByte == nil:
			high = row.First
		case usable(catalog.Mark{Position: row.End, Byte: *row.EndByte}):
			best, low = catalog.Mark{Position: row.End, Byte: *row.EndByte}, row.End
		default:
			above, high = catalog.Mark{Position: row.End, Byte: *row.EndByte}, row.First
		}
	}
	return best, above
}

// approach returns a place in the cold part from which a short scan reaches a byte position. It lies between two
// marks of a recording of frames. Each look costs a request, so it guesses from the marks where the position lies,
// and halves the range only when guessing makes little headway.
func (s byteSearch) approach(at catalog.BytePosition, below, above catalog.Mark) (catalog.Mark, error) {
	for try := 0; at-below.Byte > coldScan && above.Position-below.Position > 1; try++ {
		share := 0.5
		if guess := try < 2 || try%2 == 1; guess {
			share = float64(at-coldScan/4-below.Byte) / float64(above.Byte-below.Byte)
		}
		probe := below.Position + batch.Position(share*float64(above.Position-below.Position))
		probe = min(max(probe, below.Position+1), above.Position-1)
		b, err := s.replica.log.BatchAt(probe)
		if err != nil {
			return below, s.errUnread(probe, err)
		}
		begin, end, err := layout.Bounds(b)
		h := b.Header()
		clipped, _ := s.recording.Owns(h)
		switch {
		case err != nil:
			return below, err
		case begin > at:
			above = catalog.Mark{Position: h.First, Byte: begin}
		case end > at || clipped < h.End():
			return catalog.Mark{Position: h.First, Byte: begin}, nil
		default:
			below = catalog.Mark{Position: h.End(), Byte: end}
		}
	}
	return below, nil
}
