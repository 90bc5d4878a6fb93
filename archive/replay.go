package archive

import (
	"context"
	"io"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
)

// ReplayOptions choose what a Replay reads. The zero value is all that the recording holds now.
type ReplayOptions struct {
	// From is where to begin, if not at the recording's start. A cursor from Replay.Cursor fails
	// if the history before it has been truncated or lost since. One with only a Position cannot tell.
	From *catalog.Cursor
	// Length, if set, is the most messages to read.
	Length *uint64
	// Follow waits for new messages until the recording is stopped.
	Follow bool
}

// Message is one message of a replay.
type Message struct {
	Position batch.Position
	// Time is when it was appended. It never goes back within a recording.
	Time time.Time
	// Data lasts until the replay's next call.
	Data []byte
}

// Replay reads a recording of an Archive in order. It sees only what is held at the recording's
// sync level, and never makes an append wait for its caller. It is for one goroutine.
type Replay struct {
	tape   *tape
	reader *store.Reader
	cursor catalog.Cursor
	until  batch.Position
	follow bool
	cuts   int // how many the recording had when until was chosen

	chunk  store.Chunk // Data is the batches after the present one
	header batch.Header
	body   batch.Body // the present batch's messages from header.First on
}

// Replay begins reading a recording. Close the replay after use.
func (a *Archive) Replay(id catalog.RecordingID, options ReplayOptions) (*Replay, error) {
	t, err := a.tape(id)
	if err != nil {
		return nil, err
	}
	t.life.RLock()
	defer t.life.RUnlock()
	if t.gone != nil {
		return nil, t.gone
	}
	recording := t.recording
	from := t.recording.Start
	until := t.held()
	if options.From != nil {
		if err := recording.CheckCursor(*options.From); err != nil {
			return nil, err
		}
		from = options.From.Position
	}
	switch {
	case from < recording.Start:
		return nil, recording.ErrStartsLater(from)
	case from > until:
		return nil, fault.New(fault.OutOfRange, "position %d is past the end of recording %d; use one up to %d",
			from, id, until).At(until)
	case options.Follow:
		until = catalog.Unbounded
	}
	if options.Length != nil {
		until = from + min(until-from, batch.Position(*options.Length))
	}
	cursor := recording.CursorAt(from)
	return &Replay{
		tape:   t,
		reader: t.log.NewReader(cursor),
		cursor: cursor,
		until:  until,
		follow: options.Follow,
		cuts:   len(recording.Cuts),
	}, nil
}

// Cursor is the place after the last message that Next returned.
func (r *Replay) Cursor() catalog.Cursor { return r.cursor }

// Next returns the next message, or io.EOF after the last. If the history that it was reading is
// gone, the error is fault.Truncated or fault.Purged with the position to go on from. ctx bounds
// only the wait for new messages, and Next may be called again after it ends.
func (r *Replay) Next(ctx context.Context) (Message, error) {
	for r.cursor.Position >= r.chunk.End {
		changed, err := r.fill()
		if err != nil {
			return Message{}, err
		}
		if changed != nil {
			select {
			case <-changed:
			case <-ctx.Done():
				return Message{}, context.Cause(ctx)
			}
		}
	}
	for {
		if len(r.body) == 0 && len(r.chunk.Data) > 0 {
			r.header = batch.Batch(r.chunk.Data).Header()
			r.body = batch.Batch(r.chunk.Data[:r.header.Size]).Body()
			r.chunk.Data = r.chunk.Data[r.header.Size:]
		}
		data, rest, ok := r.body.Next()
		if !ok {
			return Message{}, fault.New(fault.Damaged,
				"the batch at position %d does not hold the messages that it counts",
				r.cursor.Position).At(r.cursor.Position)
		}
		position := r.header.First
		r.body, r.header.First = rest, position+1
		if position == r.cursor.Position {
			r.cursor = catalog.Cursor{Position: position + 1, Span: r.chunk.Span}
			return Message{Position: position, Time: r.header.Time.Std(), Data: data}, nil
		}
	}
}

// fill reads the next chunk, or returns what to wait for.
func (r *Replay) fill() (changed <-chan struct{}, err error) {
	t := r.tape
	position := r.cursor.Position
	limit := r.until
	if position >= limit {
		return nil, io.EOF
	}
	t.life.RLock()
	defer t.life.RUnlock()
	if t.gone != nil {
		return nil, t.gone
	}
	if err := t.recording.CheckCursor(r.cursor); err != nil {
		return nil, err
	}
	for _, cut := range t.recording.Cuts[r.cuts:] {
		if r.follow {
			break // a replay that follows has no fixed end, so a cut ahead of it takes nothing from it
		}
		if cut.Position <= position {
			return nil, cut.Err(t.recording.ID)
		}
		limit = min(limit, cut.Position)
	}
	if position >= t.held() {
		if t.recording.Stopped {
			return nil, io.EOF
		}
		if changed := t.watch(); position >= t.held() {
			return changed, nil
		}
	}
	r.body = nil
	r.chunk, err = r.reader.Next(min(limit, t.held()))
	return nil, err
}

// Close releases the replay's file.
func (r *Replay) Close() {
	r.reader.Close()
	r.chunk, r.body = store.Chunk{}, nil
}
