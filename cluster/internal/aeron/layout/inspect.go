package layout

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Check returns an error unless a batch has a trailer, and that describes just its messages, as frames which a
// stream of the geometry can have. A checksum cannot vouch for that: its author may be wrong.
func Check(g catalog.Geometry, b batch.Batch) error {
	if !b.HasTrailer() {
		return errTrailer
	}
	w := walk{terms: termsOf(g)}
	_, err := w.enter(b, catalog.Mark{Position: b.Header().First}, catalog.Unbounded)
	var m message
	for err == nil && !w.done() {
		if w.stepOverSimple(); !w.done() {
			err = w.step(&m)
		}
	}
	if err != nil {
		return err
	}
	noteLeft := w.parts != 0
	if noteLeft || len(w.body) > 0 || w.reached.Byte != w.end {
		return errTrailer
	}
	return nil
}

// stepOverSimple is the quick way past messages that have no note and are one frame in the present term.
func (w *walk) stepOverSimple() {
	body, room := w.body, w.left(w.reached.Byte)
	most := min(w.unnoted, int(w.until-w.reached.Position))
	count, used := 0, 0
	for ; count < most; count++ {
		data, rest, ok := body.Next()
		size := frameSize(len(data))
		if !ok || len(data) > w.maxPayload || used+size > room {
			break
		}
		body = rest
		used += size
	}
	w.passed(body, count, used)
}

// passed moves the walk past some messages without notes, whose frames had that extent.
func (w *walk) passed(rest batch.Body, count, extent int) {
	w.body = rest
	w.unnoted -= count
	w.reached.Position += batch.Position(count)
	w.reached.Byte += catalog.BytePosition(extent)
}

// FirstFrame returns where the first message of a batch with a trailer begins, after any padding.
func FirstFrame(g catalog.Geometry, b batch.Batch) (catalog.BytePosition, error) {
	w := walk{terms: termsOf(g)}
	if _, err := w.enter(b, catalog.Mark{Position: b.Header().First}, catalog.Unbounded); err != nil {
		return 0, err
	}
	var first message
	err := w.step(&first)
	return first.start, err
}

// Place is where a byte position lies among a recording's messages.
type Place struct {
	// Mark is the first message that ends after the byte position, and where the message before that one ends.
	Mark catalog.Mark
	// OnFrame is false if the byte position is inside a data frame.
	OnFrame bool
}

// Find looks for a byte position among the messages of some batches, from one up to until. If they all end at or
// before it, the place's mark is their end. So the end of Endless is that of the messages.
func Find(
	g catalog.Geometry, batches []byte, from catalog.Mark, until batch.Position, at catalog.BytePosition,
) (Place, error) {
	w := walk{terms: termsOf(g)}
	var m message
	for len(batches) > 0 && from.Position < until {
		var err error
		if batches, err = w.enter(batches, from, until); err != nil {
			return Place{}, err
		}
		for !w.done() {
			if beyondTerm := at-w.reached.Byte >= catalog.BytePosition(w.length); beyondTerm {
				before := w.reached.Position
				if w.stepOverSimple(); w.reached.Position > before {
					from = w.reached
					continue
				}
			}
			if err := w.step(&m); err != nil {
				return Place{}, err
			}
			if m.end > at {
				return Place{Mark: from, OnFrame: m.dropBefore(&w.terms, at)}, nil
			}
			from = w.reached
		}
	}
	return Place{Mark: from, OnFrame: true}, nil
}

// Slice builds in buffer a batch of some of another's messages, at least one, with the trailer that they need.
// Its header is the other's, but for its first position and sequence number.
func Slice(buffer []byte, g catalog.Geometry, b batch.Batch, from, until batch.Position) (batch.Batch, error) {
	h := b.Header()
	if !b.HasTrailer() || until <= from {
		return nil, errTrailer
	}
	if from == h.First && until >= h.End() {
		return append(buffer[:0], b...), nil
	}
	w := walk{terms: termsOf(g)}
	if _, err := w.enter(b, catalog.Mark{Position: from}, until); err != nil {
		return nil, err
	}
	part := builder{end: w.reached.Byte}
	part.begin(buffer)
	var m message
	for !w.done() {
		if err := w.step(&m); err != nil {
			return nil, err
		}
		part.add(&m)
	}
	sliced := part.finish()
	h.Sequence += batch.Sequence(from - h.First)
	h.First = from
	sliced.Stamp(h)
	return sliced, nil
}
