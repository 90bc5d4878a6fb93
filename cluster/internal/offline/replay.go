package offline

import (
	"context"
	"fmt"
	"io"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/object"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/seek"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Reader reads messages from a backup. Its methods are those of the client's Reader. It is for one goroutine.
type Reader struct {
	backup     *Backup
	ranges     []api.ReplayRange // the first is being read
	recordings []catalog.RecordingID
	cursor     catalog.Cursor

	day     *catalog.Recording
	objects *object.Reader
	names   map[batch.ProducerID]string

	batches  []byte // of the present chunk, not yet begun
	chunkEnd catalog.Cursor
	body     batch.Body    // what is left of the present batch
	message  model.Message // the next one in body
}

// ReplayName opens a reader, as the client's method does. It cannot follow. Close it after use.
func (b *Backup) ReplayName(ctx context.Context, name client.Name, options client.ReplayOptions) (*Reader, error) {
	id, err := name.ID()
	if err != nil {
		return nil, err
	}
	query := api.ReplayQuery{
		Recording: id, Stream: name.Stream, Unambiguous: id != 0 && !name.ByID, AllDays: options.AllDays,
		From: options.From, Last: options.Last, Length: options.Length, AllowPurged: options.AllowPurged,
	}
	if id == 0 {
		query.Channel = name.Text
	}
	if !options.Since.IsZero() {
		query.Since = new(wire.TimeOf(options.Since))
	}
	if !options.Until.IsZero() {
		query.Before = new(wire.TimeOf(options.Until))
	}
	if query.Since != nil && query.Before != nil && *query.Before < *query.Since {
		return nil, fault.New(fault.Invalid, "the replay would end at %s, before it begins at %s; swap the two",
			rules.FormatTime(*query.Before), rules.FormatTime(*query.Since))
	}
	return b.replay(ctx, query)
}

func (b *Backup) replay(ctx context.Context, query api.ReplayQuery) (*Reader, error) {
	query.Chain = true
	plan, err := seek.PlanSettled(b.Catalog, query, func(r *catalog.Recording) seek.Timeline {
		return timeline{ctx: ctx, backup: b, recording: r}
	})
	if err != nil {
		return nil, err
	}
	r := &Reader{backup: b, ranges: append([]api.ReplayRange{plan.ReplayRange}, plan.Then...)}
	for _, want := range r.ranges {
		r.recordings = append(r.recordings, want.Recording)
	}
	r.begin(plan.Recording, plan.From)
	return r, nil
}

func (r *Reader) begin(id catalog.RecordingID, from catalog.Cursor) {
	r.Close()
	c := r.backup.Catalog
	find := func(position batch.Position) (catalog.Object, bool) { return c.ObjectAt(id, position) }
	r.objects = r.backup.objects.NewReader(find, from.Position)
	r.day = c.Recordings.Get(id)
	r.cursor, r.chunkEnd = from, from
	r.names = map[batch.ProducerID]string{}
	for name, claim := range r.day.Claims {
		r.names[claim.Producer] = name
	}
}

// Next returns the next message, or io.EOF after the last.
func (r *Reader) Next(ctx context.Context) (model.Message, error) {
	for {
		if !r.Buffered() {
			if err := r.advance(ctx); err != nil {
				return model.Message{}, err
			}
			continue
		}
		data, rest, ok := r.body.Next()
		if !ok {
			if err := r.beginBatch(); err != nil {
				return model.Message{}, err
			}
			continue
		}
		message := r.message
		message.Data, r.body = data, rest
		r.message.Position++
		r.message.Sequence++
		if message.Position == r.cursor.Position { // a batch may begin before the range does
			r.cursor = catalog.Cursor{Position: message.Position + 1, Span: r.chunkEnd.Span}
			return message, nil
		}
	}
}

// advance takes the next chunk, or goes on to the next day or range.
func (r *Reader) advance(ctx context.Context) error {
	rangeIsRead := r.cursor.Position >= r.End()
	switch {
	case rangeIsRead && len(r.ranges) == 1:
		return io.EOF
	case rangeIsRead:
		r.ranges = r.ranges[1:]
		r.begin(r.ranges[0].Recording, r.ranges[0].From)
		return nil
	case r.day.Rolled() && r.cursor.Position >= r.day.Stop:
		r.begin(r.day.Next, r.cursor)
		return nil
	}
	chunk, err := r.objects.Next(ctx, r.day, r.End())
	if err != nil {
		return err
	}
	r.batches, r.body = chunk.Data, nil
	r.chunkEnd = catalog.Cursor{Position: chunk.End, Span: chunk.Span}
	return nil
}

func (r *Reader) beginBatch() error {
	if len(r.batches) == 0 {
		return fault.New(fault.Damaged, "the batch before position %d holds fewer messages than it counts",
			r.chunkEnd.Position).At(r.cursor.Position)
	}
	h := batch.Batch(r.batches).Header()
	r.body = batch.Batch(r.batches[:h.Size]).Body()
	r.batches = r.batches[h.Size:]
	r.message = model.Message{Position: h.First, Sequence: h.Sequence, Time: h.Time.Std(), Producer: r.nameOf(h.Producer)}
	return nil
}

func (r *Reader) nameOf(producer batch.ProducerID) string {
	if name, named := r.names[producer]; named {
		return name
	}
	return fmt.Sprintf("%016x", uint64(producer))
}

// Buffered reports whether Next has a message at hand.
func (r *Reader) Buffered() bool { return r.cursor.Position < r.chunkEnd.Position }

// Cursor is where a later reader would carry on.
func (r *Reader) Cursor() catalog.Cursor { return r.cursor }

// End is where the present range ends.
func (r *Reader) End() batch.Position { return r.ranges[0].Until }

// Recording is the day being read.
func (r *Reader) Recording() catalog.RecordingID { return r.day.ID }

// Recordings lists the first day of each range.
func (r *Reader) Recordings() []catalog.RecordingID { return r.recordings }

// Close ends the replay.
func (r *Reader) Close() {
	if r.objects != nil {
		r.objects.Close()
	}
}
