package supply

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
)

const (
	// lagLimit is how long this member may lack what its leader has committed, before the standby is sent to another.
	lagLimit = 750 * time.Millisecond
	// readAhead is the memory that the tracks share. None gets less than leastReadAhead.
	readAhead      = 32 << 20
	leastReadAhead = 32 << 10
)

// track is one recording's place in the stream.
type track struct {
	recording *catalog.Recording
	sent, end batch.Position
	next      batch.Time // of the batch at sent, or 0 in the cold part

	replica *plane.Replica // nil until the first read
	reader  *store.Reader  // nil unless it goes on where data ends
	data    []byte         // whole batches from sent on
}

func (t *track) hasMore() bool { return t.sent < t.end }

// take returns the next batch of those that were read.
func (t *track) take() batch.Batch {
	h := batch.Batch(t.data).Header()
	b := t.data[:h.Size]
	t.data = t.data[h.Size:]
	t.sent, _ = t.recording.Owns(h)
	return b
}

func (t *track) closeReader() {
	if t.reader != nil {
		t.reader.Close()
		t.reader = nil
	}
}

func (t *track) close() {
	t.closeReader()
	if t.replica != nil {
		t.replica.Release()
	}
}

// load reads the track's next batches, unless it has some. It is errTurnOver if the next turn may do better.
func (s *sender) load(ctx context.Context, t *track) error {
	if len(t.data) > 0 {
		return nil
	}
	err := s.read(ctx, t)
	if errors.Is(err, store.ErrColdIsSlow) {
		return errTurnOver // which tells the standby that this member is still there
	}
	if err == nil {
		return nil
	}
	t.closeReader()
	// The files follow the newest catalog, which the standby has yet to be sent.
	for id := range s.plane.Target().ChangedSince(s.catalog) {
		if id == t.recording.ID {
			return errTurnOver
		}
	}
	return err
}

func (s *sender) read(ctx context.Context, t *track) (err error) {
	if t.replica == nil {
		if t.replica, err = s.plane.Replica(t.recording.ID); err != nil {
			return err
		}
	}
	isCold := t.recording.IsCold(t.sent)
	end := t.end
	if isCold {
		end = min(end, t.recording.LocalStart())
	} else if err := awaitHeld(ctx, t.replica, t.sent+1); err != nil {
		return err
	}
	// An object may end inside a batch. That batch has been sent whole, and the reader would give it again.
	if t.reader != nil && t.reader.Cursor().Position != t.sent {
		t.closeReader()
	}
	if t.reader == nil {
		t.reader = t.replica.Log().NewReader(t.recording.CursorAt(t.sent)).WithPatience(turnLimit)
	}
	chunk, err := t.reader.Next(end)
	t.replica.NoteIfDamaged(err)
	if err != nil {
		return err
	}
	if len(chunk.Data) == 0 {
		return errNotHere(t)
	}
	first := batch.Batch(chunk.Data).Header()
	if _, owned := t.recording.Owns(first); !owned || first.First != t.sent {
		return errNotHere(t)
	}
	t.data = chunk.Data
	if !isCold {
		s.keepToShare(t)
	}
	return nil
}

func errNotHere(t *track) error {
	return fault.New(fault.Unavailable, "no batch of recording %d begins here at position %d", t.recording.ID, t.sent)
}

func awaitHeld(ctx context.Context, replica *plane.Replica, end batch.Position) error {
	holds := func(v *plane.View) bool { return v.Held >= end }
	if holds(replica.View()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lagLimit)
	defer cancel()
	_, err := replica.Await(ctx, holds)
	return err
}

// keepToShare closes a track's reader, and keeps only the front of what it has read, if thousands of tracks would
// otherwise take too much memory or too many files.
func (s *sender) keepToShare(t *track) {
	share := max(readAhead/len(s.tracks), leastReadAhead)
	if len(t.data) <= share && len(s.tracks) <= vfs.FileLimit()/8 {
		return
	}
	size := 0
	for size < min(share, len(t.data)) {
		size += batch.Batch(t.data[size:]).Header().Size
	}
	t.data = bytes.Clone(t.data[:size])
	t.closeReader()
}

// queue is a heap of tracks, with the oldest next batch on top.
type queue []*track

func (q queue) Len() int      { return len(q) }
func (q queue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }

func (q queue) Less(i, j int) bool {
	if q[i].next != q[j].next {
		return q[i].next < q[j].next
	}
	return q[i].recording.ID < q[j].recording.ID
}

func (q *queue) Push(t any) { *q = append(*q, t.(*track)) }

func (q *queue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	*q = (*q)[:last]
	return t
}
