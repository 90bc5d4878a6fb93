package object

import (
	"cmp"
	"context"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
)

// Reader reads a recording forwards from its objects. It is for one goroutine.
type Reader struct {
	store    *Store
	find     func(batch.Position) (catalog.Object, bool)
	position batch.Position

	ahead  *readAhead     // nil until the first read, and after an error
	began  batch.Position // where that began
	frame  decoded
	unread []byte // the rest of the frame
}

// NewReader returns a reader at a position. find returns the object that holds a position, as the newest catalog has
// it, and is called from another goroutine too. Close the reader after use.
func (s *Store) NewReader(find func(batch.Position) (catalog.Object, bool), from batch.Position) *Reader {
	return &Reader{store: s, find: find, position: from}
}

// Position is where the next chunk will begin.
func (r *Reader) Position() batch.Position { return r.position }

// Next returns the next messages below limit, as store.Reader.Next does. The recording says which batches are its
// history. The chunk lasts until the next call.
//
// After an error the next call tries again. If ctx ends, the reading ahead goes on.
func (r *Reader) Next(ctx context.Context, recording *catalog.Recording, limit batch.Position) (store.Chunk, error) {
	if r.position >= limit {
		return store.Chunk{From: r.position, End: r.position}, nil
	}
	for {
		if err := r.fill(ctx); err != nil {
			return store.Chunk{}, err
		}
		failure := r.frame.err
		if failure == nil {
			chunk, fits := r.cut(recording, limit)
			if chunk.Data != nil {
				return chunk, nil
			}
			if fits {
				continue
			}
			failure = fault.New(fault.Damaged, "the cold store has another history at position %d of recording %d",
				r.position, recording.ID).At(r.position)
		}
		// What was read ahead may be out of date, or lie beyond a truncation. Only a fresh try counts.
		fresh := r.began == r.position
		r.Close()
		if fresh {
			return store.Chunk{}, failure
		}
	}
}

// fill takes the next frame, if nothing is left of this one.
func (r *Reader) fill(ctx context.Context) (err error) {
	if len(r.unread) > 0 {
		return nil
	}
	if r.ahead == nil {
		r.ahead, r.began = r.store.readAhead(r.find, r.position), r.position
	}
	r.ahead.giveBack(r.frame)
	r.frame, err = r.ahead.take(ctx)
	r.unread = r.frame.batches
	return err
}

// cut takes the frame's next batches of one span. It stops at one that is not the recording's next, and says so.
func (r *Reader) cut(recording *catalog.Recording, limit batch.Position) (chunk store.Chunk, fits bool) {
	span, spanEnd := recording.SpanAt(r.position)
	limit = min(limit, spanEnd)
	chunk = store.Chunk{Span: span.ID, Stamped: span.Stamped, From: r.position, End: r.position}
	for len(r.unread) > 0 {
		h := batch.Batch(r.unread).Header()
		end, owned := h.End(), true
		ofThisSpan := h.Span == cmp.Or(span.Stamped, span.ID) && h.Tag == span.Tag
		if plainlyNext := ofThisSpan && h.First == r.position && end <= limit; !plainlyNext {
			end, owned = recording.Owns(h)
		}
		if !owned {
			end = h.End()
		}
		switch {
		case end <= r.position && chunk.Data == nil: // before where the reader began
		case !owned, h.First > r.position, h.First < r.position && chunk.Data != nil:
			return chunk, false
		default:
			if chunk.Data == nil {
				chunk.Data = r.unread[:0]
			}
			chunk.Data = chunk.Data[:len(chunk.Data)+h.Size]
			r.position = min(end, limit)
			chunk.End = r.position
		}
		if end <= r.position { // or else a later call wants the rest of this batch
			r.unread = r.unread[h.Size:]
		}
		if r.position >= limit && chunk.Data != nil {
			break
		}
	}
	return chunk, true
}

// Close ends the reading ahead and frees its memory. A later Next begins again.
func (r *Reader) Close() {
	if r.ahead != nil {
		r.ahead.stop()
		r.ahead.giveBack(r.frame)
	}
	r.ahead, r.frame, r.unread = nil, decoded{}, nil
}
