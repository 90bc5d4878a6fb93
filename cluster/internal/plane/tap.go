package plane

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
)

// Tap reads a replica's committed batches for a reader in this process. It is for one goroutine.
type Tap struct {
	replica *Replica
	reader  *store.Reader
	ticker  *time.Ticker // nil until the first wait

	inTouchAt time.Time // when the tap began, or this member was last seen to be in touch
}

// NewTap returns a tap at a cursor. Close it after use.
func (r *Replica) NewTap(from catalog.Cursor) *Tap {
	return &Tap{replica: r, reader: r.newReader(from), inTouchAt: time.Now()}
}

// Cursor is where the next chunk will begin.
func (t *Tap) Cursor() catalog.Cursor { return t.reader.Cursor() }

// MoveTo makes the tap go on from another cursor.
func (t *Tap) MoveTo(cursor catalog.Cursor) {
	t.reader.Close()
	t.reader = t.replica.newReader(cursor)
}

// Read returns checked batches that a view shows as readable, which last until the next call. The chunk is empty
// if there are none. After store.ErrColdIsSlow, call it again.
func (t *Tap) Read(v *View) (store.Chunk, error) {
	if v.Retired {
		return store.Chunk{}, t.replica.explainPurge(errRetired)
	}
	from := t.Cursor()
	chunk, err := t.reader.Next(v.Readable())
	if err != nil {
		t.replica.NoteIfDamaged(err)
		return store.Chunk{}, t.replica.explainPurge(err)
	}
	if span, _ := v.Recording.SpanAt(chunk.From); !isEmpty(chunk) && span.ID != chunk.Span {
		t.MoveTo(from) // the recording was cut and written again after v was taken
		return store.Chunk{}, nil
	}
	return chunk, nil
}

// Await returns when there may be more to read than a view showed, when ctx ends, or after a moment. It is
// fault.Unavailable if this member is not keeping up with the recording.
func (t *Tap) Await(ctx context.Context, v *View) error {
	r := t.replica
	if r.plane.inTouch(v) {
		t.inTouchAt = time.Now()
	} else if time.Since(t.inTouchAt) >= readerHeartbeat {
		t.inTouchAt = time.Now()
		return fault.New(fault.Unavailable, "%s is not keeping up with recording %d", r.plane.self.Name(), r.id)
	}
	if t.ticker == nil {
		t.ticker = time.NewTicker(readerHeartbeat)
	}
	moved := r.moved.Next()
	if r.View() != v {
		return nil
	}
	r.watch()
	defer r.unwatch()
	select {
	case <-moved:
	case <-t.ticker.C:
	case <-ctx.Done():
	}
	return nil
}

// Close releases the tap's file.
func (t *Tap) Close() {
	t.reader.Close()
	if t.ticker != nil {
		t.ticker.Stop()
	}
}
