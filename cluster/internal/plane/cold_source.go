package plane

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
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
	closed atomic.Bool
	mu     sync.Mutex // held while the reader is in use, since Close may come at any time
	reader *store.Reader
}

// Next takes no heed of the deadline, which is meant for a peer. The reader has one of its own.
func (f *coldFeed) Next(time.Time) (replay.Piece, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for !f.closed.Load() {
		chunk, err := f.reader.Next(f.until)
		switch {
		case errors.Is(err, store.ErrColdIsSlow):
			continue
		case err != nil:
			return replay.Piece{}, err
		case isEmpty(chunk):
			return replay.Piece{}, io.EOF
		}
		// The chunk lasts only until Close, which does not wait for whoever takes the piece.
		data := append([]byte(nil), chunk.Data...)
		return replay.Piece{Span: chunk.Span, Stamped: chunk.Stamped, End: chunk.End, Behind: farBehind, Data: data}, nil
	}
	return replay.Piece{}, errRetired
}

func (f *coldFeed) Close() {
	f.closed.Store(true)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reader.Close()
}
