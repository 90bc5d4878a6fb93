package object

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

// Store writes and reads the objects of a bucket. Its methods may be called concurrently.
//
// A missing or damaged object is fault.Damaged, with the first position that cannot be read. A store that does not
// answer is fault.Unavailable.
type Store struct {
	// Neighbour, if it is set before any use, is asked for an index before the bucket is. It returns another store's
	// KnownIndex. A search by time on one member and the read that follows on another then fetch it once between them.
	Neighbour func(context.Context, catalog.Object) []byte

	bucket bucket.Bucket

	mu      sync.Mutex
	indexes [cachedIndexes]cachedIndex
	fetched uint // how many indexes have been put there
}

// NewStore returns the objects of a bucket.
func NewStore(b bucket.Bucket) *Store { return &Store{bucket: b} }

// scan gives each the object's batches, a frame at a time. They last until it returns.
func (s *Store) scan(ctx context.Context, o catalog.Object, each func(entry, []byte)) error {
	frames := s.frames(ctx, o, 0, o.IndexAt)
	defer frames.close()
	var batches []byte
	position, bytes := o.First, int64(0)
	for frames.more() {
		offset := frames.offset
		f, err := frames.nextFront()
		if err == nil {
			batches, err = frames.decode(batches, f)
		}
		if err != nil {
			return explain(ctx, o, position, err)
		}
		last := lastOf(batches)
		found := entry{first: batch.Batch(batches).Header().First, newest: last.Time, offset: offset, checksum: f.checksum}
		each(found, batches)
		position = last.End()
		bytes += int64(len(batches))
	}
	if position < o.End || bytes != o.Bytes {
		return explain(ctx, o, min(position, o.End-1), errShort)
	}
	return nil
}

func lastOf(batches []byte) (last batch.Header) {
	for len(batches) > 0 {
		last = batch.Batch(batches).Header()
		batches = batches[last.Size:]
	}
	return last
}

// Verify reads all of an object back, and checks every batch and the index.
func (s *Store) Verify(ctx context.Context, o catalog.Object) error {
	var found index
	err := s.scan(ctx, o, func(e entry, _ []byte) { found = append(found, e) })
	if err != nil {
		return err
	}
	stored, err := s.fetchIndex(ctx, o)
	agree := func(a, b entry) bool { return a.first == b.first && a.offset == b.offset && a.checksum == b.checksum }
	if err == nil && !slices.EqualFunc(found, stored, agree) {
		err = errIndex
	}
	return explain(ctx, o, o.First, err)
}

// FindTime returns the position of the object's first message that is stamped at or after t, or else its end.
func (s *Store) FindTime(ctx context.Context, o catalog.Object, t batch.Time) (batch.Position, error) {
	switch {
	case t <= o.Oldest:
		return o.First, nil
	case t > o.Newest:
		return o.End, nil
	}
	batches, err := s.oneFrame(ctx, o, func(x index) int { return x.since(t) })
	if err != nil {
		return 0, explain(ctx, o, o.First, err)
	}
	for _, b := range batch.Split(nil, batches) {
		if h := b.Header(); h.Time >= t {
			return max(h.First, o.First), nil
		}
	}
	return 0, explain(ctx, o, o.First, errShort)
}

// BatchAt returns the batch that holds one of the object's positions.
func (s *Store) BatchAt(ctx context.Context, o catalog.Object, position batch.Position) (batch.Batch, error) {
	batches, err := s.oneFrame(ctx, o, func(x index) int { return x.holding(position) })
	if err != nil {
		return nil, explain(ctx, o, position, err)
	}
	// From the back, since a clipped batch may seem to hold the position too.
	for _, b := range slices.Backward(batch.Split(nil, batches)) {
		if h := b.Header(); h.First <= position && position < h.End() {
			return b, nil
		}
	}
	return nil, explain(ctx, o, position, errShort)
}

func (s *Store) oneFrame(ctx context.Context, o catalog.Object, choose func(index) int) ([]byte, error) {
	x, err := s.indexOf(ctx, o)
	if err != nil {
		return nil, err
	}
	chosen := choose(x)
	frames := s.frames(ctx, o, x[chosen].offset, x.endOf(chosen, o))
	defer frames.close()
	f, err := frames.nextFront()
	if err != nil {
		return nil, err
	}
	return frames.decode(nil, f)
}

var errShort = errors.New("it ends too soon")

// explain turns what went wrong with an object into the error for a reader at a position.
func explain(ctx context.Context, o catalog.Object, position batch.Position, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, bucket.ErrMissing):
		return fault.New(fault.Damaged,
			"position %d is in the object %s, which is missing from the cold store; put it back, or go on from %d",
			position, o.Key(), o.End).At(position)
	case errors.Is(err, errNewer):
		return fault.New(fault.NewerFormat, "a later release wrote the object %s; upgrade this program", o.Key())
	case slices.Contains([]error{errShort, errMalformed, errChecksum, errIndex}, err):
		return fault.New(fault.Damaged,
			"position %d is in the object %s of the cold store, which is damaged (%v); put a copy back, or go on from %d",
			position, o.Key(), err, o.End).At(position)
	}
	return errUnavailable(ctx, err)
}

func errUnavailable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fault.New(fault.Unavailable, "the cold store fails: %v", err)
}

// frameStream reads consecutive frames with one request.
type frameStream struct {
	object      catalog.Object
	body        io.ReadCloser
	offset, end int64
	frame       []byte
	unframer    unframer
}

func (s *Store) frames(ctx context.Context, o catalog.Object, offset, end int64) *frameStream {
	body := bucket.Download(ctx, s.bucket, o.Key(), offset, max(end-offset, 0))
	return &frameStream{object: o, body: body, offset: offset, end: end}
}

func (s *frameStream) more() bool { return s.offset < s.end }

func (s *frameStream) close() { _ = s.body.Close() } // it was only read

// nextFront reads the front of a frame, which says how much memory decode will take.
func (s *frameStream) nextFront() (front, error) {
	if cap(s.frame) > 2*frameBytes {
		s.frame = nil // one large batch must not cost memory for the rest of the object
	}
	s.frame = slices.Grow(s.frame[:0], frontSize)[:frontSize]
	if err := s.fill(s.frame); err != nil {
		return front{}, err
	}
	f, err := readFront(s.frame)
	if err == nil && (f.size() > s.end-s.offset || int64(f.bytes) > s.object.Bytes) {
		err = errMalformed
	}
	return f, err
}

// decode reads the rest of that frame, and returns its batches.
func (s *frameStream) decode(buffer []byte, f front) ([]byte, error) {
	s.frame = slices.Grow(s.frame, f.columns+f.bodies)[:f.size()]
	if err := s.fill(s.frame[frontSize:]); err != nil {
		return nil, err
	}
	if frameChecksum(s.frame, s.object.Nonce, s.offset) != f.checksum {
		return nil, errChecksum
	}
	s.offset += f.size()
	return s.unframer.decode(buffer, s.frame, f)
}

// fill tells an object that is short from a connection that was cut, which io.ReadFull does not.
func (s *frameStream) fill(into []byte) error {
	for len(into) > 0 {
		n, err := s.body.Read(into)
		into = into[n:]
		switch {
		case len(into) == 0:
		case err == io.EOF:
			return errShort
		case err != nil:
			return err
		}
	}
	return nil
}
