package layout

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// WithTrailer returns a copy of a plain batch, whose messages lie where a stock publisher would have sent them from
// a position on, and the position after them. None may be longer than frame.MaxMessage.
func WithTrailer(g catalog.Geometry, plain batch.Batch, at catalog.BytePosition) (batch.Batch, catalog.BytePosition) {
	const usualTrailer = 64
	t, h, body := termsOf(g), plain.Header(), plain.Body()
	built := builder{end: at}
	built.begin(make([]byte, 0, len(plain)+usualTrailer))
	for range h.Count {
		m := message{start: built.end}
		m.data, body, _ = body.Next()
		extent := t.extent(len(m.data))
		if left := t.left(m.start); extent > left {
			m.start += catalog.BytePosition(left)
		}
		m.end = m.start + catalog.BytePosition(extent)
		built.add(&m)
	}
	framed := built.finish()
	framed.Stamp(h)
	return framed, built.end
}
