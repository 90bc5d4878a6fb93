package object

import (
	"context"
	"errors"
	"hash/crc32"
	"io"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Write uploads one object, and returns its whole description. Of o it needs all that makes the key.
//
// Each call of next returns whole batches, which must last until the call after, and the last returns io.EOF. The
// batches must be sound, and run from o.First to o.End. Write returns any other error of next as it is.
func (s *Store) Write(ctx context.Context, o catalog.Object, next func() ([]byte, error)) (catalog.Object, error) {
	o.Bytes, o.Size = 0, 0
	w := &writer{object: o, next: next, framer: newFramer()}
	err := s.bucket.Put(ctx, o.Key(), w)
	switch {
	case w.failure != nil:
		return catalog.Object{}, w.failure
	case err != nil:
		return catalog.Object{}, errUnavailable(ctx, err)
	}
	return w.object, nil
}

// writer is an object's bytes, made as the upload asks for them.
type writer struct {
	object catalog.Object
	next   func() ([]byte, error)
	framer *framer

	input   []byte       // batches that are in no frame yet
	last    batch.Header // of the newest that is
	drained bool         // next has no more
	index   index

	buffer   []byte
	unread   []byte
	finished bool
	failure  error
}

func (w *writer) Read(into []byte) (int, error) {
	if len(w.unread) == 0 && !w.finished && w.failure == nil {
		w.failure = w.produce()
	}
	switch {
	case w.failure != nil:
		return 0, w.failure
	case len(w.unread) == 0:
		return 0, io.EOF
	}
	n := copy(into, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

// produce makes the next frame, or else the index.
func (w *writer) produce() error {
	first, err := w.fillFrame()
	if err != nil {
		return err
	}
	o := &w.object
	if w.framer.empty() {
		return w.finish()
	}
	w.buffer = w.framer.finish(w.buffer, o.Nonce, o.Size)
	w.index = append(w.index, entry{first: first, newest: o.Newest, offset: o.Size, checksum: le.Uint32(w.buffer[8:])})
	w.unread = w.buffer
	o.Size += int64(len(w.unread))
	return nil
}

func (w *writer) fillFrame() (first batch.Position, err error) {
	for len(w.input) > 0 || !w.drained {
		if len(w.input) == 0 {
			w.input, err = w.next()
			if w.drained = errors.Is(err, io.EOF); err != nil && !w.drained {
				return 0, err
			}
			continue
		}
		b, rest, err := batch.Next(w.input)
		if err != nil {
			return 0, w.errInput(err.Error())
		}
		if !w.framer.fits(b) {
			break
		}
		if w.framer.empty() {
			first = b.Header().First
		}
		if err := w.note(b.Header()); err != nil {
			return 0, err
		}
		w.framer.add(b)
		w.input = rest
	}
	return first, nil
}

// note checks that a batch comes next, and counts it.
func (w *writer) note(h batch.Header) error {
	o := &w.object
	follows := h.First == w.last.End()
	switch {
	case o.Bytes == 0:
		follows = h.First <= o.First && o.First < h.End()
		o.StartsSegment, o.Oldest, o.Newest = h.StartsSegment, h.Time, h.Time
	case h.Span != w.last.Span: // which may have clipped the batch before
		follows = w.last.First < h.First && h.First <= w.last.End()
	}
	if !follows || h.First >= o.End {
		return w.errInput("a batch is out of place")
	}
	o.Bytes += int64(h.Size)
	o.Newest = max(o.Newest, h.Time)
	w.last = h
	return nil
}

func (w *writer) finish() error {
	o := &w.object
	if o.Bytes == 0 || w.last.End() < o.End {
		return w.errInput("the batches end too soon")
	}
	w.unread = w.index.encode()
	w.finished = true
	o.IndexAt = o.Size
	o.Size += int64(len(w.unread))
	o.Checksum = crc32.Checksum(w.unread, castagnoli)
	return nil
}

func (w *writer) errInput(what string) error {
	position := max(w.last.End(), w.object.First)
	return fault.New(fault.Damaged, "recording %d cannot be uploaded from position %d on: %s",
		w.object.Recording, position, what).At(position)
}
