package plane

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/replay"
)

// farBehind is for a piece whose source has much more, and cannot say how much.
const farBehind = math.MaxInt32

// coldSource offers what is uploaded to a fetch, as the source of last resort. So the cold store mends whatever is
// damaged or missing on every member.
func (r *Replica) coldSource(until batch.Position) replay.Source {
	open := func(_ context.Context, from catalog.Cursor, _ bool) (replay.Feed, error) {
		reader := r.log.NewUploadedReader(catalog.Cursor{Position: from.Position})
		return &coldFeed{reader: reader.WithPatience(readerHeartbeat), until: until}, nil
	}
	return replay.Source{Name: "the cold store", Open: open}
}

// coldFeed is a replay.Feed. It fails at the end of what is uploaded, unless the fetch ends first.
type coldFeed struct {
	until  batch.Position
	reader coldReader

	// Close may come during a read, and does not wait for a slow cold store. Whichever ends last closes the reader.
	mu      sync.Mutex
	reading bool
	closed  bool
}

// coldReader is what a coldFeed uses of a store.Reader.
type coldReader interface {
	Next(limit batch.Position) (store.Chunk, error)
	Close()
}

// Next takes no heed of the deadline, which is meant for a peer. The reader has one of its own.
func (f *coldFeed) Next(time.Time) (replay.Piece, error) {
	for f.beginRead() {
		piece, err := f.read()
		f.endRead()
		if !errors.Is(err, store.ErrColdIsSlow) {
			return piece, err
		}
	}
	return replay.Piece{}, errRetired
}

func (f *coldFeed) read() (replay.Piece, error) {
	chunk, err := f.reader.Next(f.until)
	if err != nil {
		return replay.Piece{}, err
	}
	if isEmpty(chunk) {
		return replay.Piece{}, io.EOF
	}
	// The chunk lasts only until Close, which does not wait for whoever takes the piece.
	data := append([]byte(nil), chunk.Data...)
	return replay.Piece{Span: chunk.Span, Stamped: chunk.Stamped, End: chunk.End, Behind: farBehind, Data: data}, nil
}

func (f *coldFeed) beginRead() (isOpen bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reading = !f.closed
	return f.reading
}

func (f *coldFeed) endRead() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reading = false
	if f.closed {
		f.reader.Close()
	}
}

func (f *coldFeed) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.reading && !f.closed {
		f.reader.Close()
	}
	f.closed = true
}
