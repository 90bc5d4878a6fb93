package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/replay"
)

// ReplayOptions selects what to read. The zero value reads from the recording's start up to all
// that was acknowledged before the call.
type ReplayOptions struct {
	// From is where to begin: &Cursor{Position: 100}, or what Reader.Cursor returned.
	From *Cursor
	// Last begins so many messages before the end, or at the start if there are fewer. It excludes From and times.
	Last *uint64
	// Length is the most messages to read.
	Length *uint64
	// Since and Until, unless zero, keep to the messages stamped at or after the one and before the
	// other. With Follow either may lie in the future, and the replay ends once Until has passed.
	Since, Until time.Time
	// AllDays makes an id mean what a channel's name does: every day that rolls have joined to that recording.
	// The id of a chain's first day serves for good, even once that day has expired.
	AllDays bool
	// Follow merges into the live stream, and ends when the recording is stopped. A replay of one day ends at its roll.
	Follow bool
	// ThroughStops makes Follow wait at a stop for the recording to be extended, and go on at a roll. By name,
	// the wait ends in ErrConflict if the channel goes on in a new recording instead.
	ThroughStops bool
	// OneDay makes a replay by id end at that day's roll even with ThroughStops.
	OneDay bool
	// Member reads from that member's own files only.
	Member string
	// AllowPurged accepts what is left of a time range. Otherwise one that reaches into purged or
	// detached messages is ErrPurged.
	AllowPurged bool
	// Stale accepts one member's word if there is no leader. It may lack the newest messages, and may
	// still have some that were purged or truncated. Otherwise that is ErrUnavailable.
	Stale bool
}

// Reader reads a recording in order, from any member, moving to another when one fails. It only
// ever sees committed messages. It is for one goroutine.
type Reader struct {
	client     *Client
	member     string
	bounds     api.ReplayRange
	then       []api.ReplayRange // the ranges after bounds
	recordings []RecordingID
	stale      bool
	leftBehind RecordingID
	merge      *replay.Merge
	names      wire.ProducerNames

	planned  *stay       // in which the ranges were worked out
	valid    *stay       // in which bounds can be resumed
	firstDay RecordingID // of bounds
	cut      error       // why bounds ends early, if it does

	cursor   Cursor       // of the next message to return
	piece    replay.Piece // Data is the batches not yet begun
	batch    batch.Batch  // the present one
	body     batch.Body   // what is left of the present batch
	message  Message      // the next one in body
	producer batch.ProducerID
}

// Replay opens a reader on a recording, which is one day if its channel rolls. ctx bounds only the opening.
// Close the reader after use.
func (c *Client) Replay(ctx context.Context, id RecordingID, options ReplayOptions) (*Reader, error) {
	return c.replay(ctx, api.ReplayQuery{Recording: id}, options)
}

// ReplayChannel is Replay on the recording that a channel's name means (see Name), with all of its days. With Since
// or Until, and no From, it reads all of the channel's recordings that the times cover, in order.
func (c *Client) ReplayChannel(ctx context.Context, channel string, options ReplayOptions) (*Reader, error) {
	return c.ReplayName(ctx, Name{Text: channel, ByName: true}, options)
}

func (o ReplayOptions) fill(query *api.ReplayQuery) error {
	if !o.Since.IsZero() && !o.Until.IsZero() && o.Until.Before(o.Since) {
		return fault.New(fault.Invalid, "the replay would end at %s, before it begins at %s; swap the two",
			o.Until.Format(time.RFC3339Nano), o.Since.Format(time.RFC3339Nano))
	}
	query.From = o.From
	if o.OneDay && (o.AllDays || query.Channel != "") {
		return fault.New(fault.Invalid, "OneDay needs a recording's id, and does not go with AllDays")
	}
	query.AllDays = o.AllDays
	query.OneDay = o.OneDay
	query.Last = o.Last
	query.Length = o.Length
	query.AllowPurged = o.AllowPurged
	query.Stale = o.Stale
	query.Mode = api.Mode{Follow: o.Follow, ThroughStops: o.ThroughStops}
	if !o.Since.IsZero() {
		query.Since = new(wire.TimeOf(o.Since))
	}
	if !o.Until.IsZero() {
		query.Before = new(wire.TimeOf(o.Until))
	}
	return nil
}

func (c *Client) replay(ctx context.Context, query api.ReplayQuery, options ReplayOptions) (*Reader, error) {
	if err := options.fill(&query); err != nil {
		return nil, err
	}
	query.Chain = true
	r := &Reader{client: c, member: options.Member}
	limited, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var cause error
	for after := raftstate.Term(0); limited.Err() == nil; after = c.directory.current().term {
		err := r.open(limited, query, after)
		if err == nil {
			return r, nil
		}
		if !transient(err) || errors.Is(err, errStrangers) {
			return nil, err
		}
		if cause == nil || limited.Err() == nil {
			cause = err
		}
	}
	return nil, gaveUp(ctx, c.timeout, cause)
}

func (r *Reader) checkPlan(
	ctx context.Context, query api.ReplayQuery, plan api.ReplayPlan, from catalog.MemberID,
) error {
	switch {
	case plan.Unconfirmed && (!query.Stale || r.client.leaderCanResolve(ctx, plan.Recording)):
		return fault.New(fault.Unavailable, "%s is cut off from the leader", from.Name())
	case plan.Tag == 0 && query.Stream != nil:
		return fault.New(fault.Conflict,
			"a member that is not upgraded yet cannot choose a recording by its stream; give the recording's id")
	case plan.Tag == 0 && query.Last != nil:
		return fault.New(fault.Conflict,
			"a member that is not upgraded yet cannot count back from the end; give a position to begin at")
	}
	return nil
}

func (r *Reader) adopt(plan api.ReplayPlan) {
	r.planned = cmp.Or(r.planned, r.client.directory.presentStay())
	r.begin(plan.ReplayRange)
	r.then = plan.Then
	r.stale = plan.Unconfirmed
	r.leftBehind = plan.LeftBehind
	r.recordings = []RecordingID{plan.Recording}
	for _, later := range plan.Then {
		r.recordings = append(r.recordings, later.Recording)
	}
}

func (r *Reader) begin(bounds api.ReplayRange) {
	r.bounds = bounds
	r.cursor = bounds.From
	r.firstDay = bounds.Recording
	r.valid = r.planned
}

// nextRecording moves on to the next range of the plan.
func (r *Reader) nextRecording() {
	r.merge.Close()
	r.begin(r.then[0])
	r.then = r.then[1:]
	r.piece = replay.Piece{}
	r.body = nil
	r.names = nil
	r.message = Message{}
	r.merge = replay.New(replay.Config{From: r.cursor, Sources: r.sources, Timeout: r.client.timeout})
}

func (r *Reader) setNames(names wire.ProducerNames) { r.names = names }

func (r *Reader) enterDay(day wire.DayEntered) { day.Advance(&r.bounds) }

// Next returns the next message, or io.EOF after the last one of the range. If the history under
// the reader changes, the error is ErrPurged, ErrTruncated or ErrLost, with the position to go on
// from. After an error from ctx, or ErrUnavailable, Next may be called again.
func (r *Reader) Next(ctx context.Context) (Message, error) {
	for {
		if !r.Buffered() {
			err := r.fetch(ctx)
			if errors.Is(err, io.EOF) && r.cut != nil {
				err = r.cut
			}
			if errors.Is(err, io.EOF) && len(r.then) > 0 {
				r.nextRecording()
			} else if err != nil {
				return Message{}, err
			}
			continue
		}
		data, rest, ok := r.body.Next()
		if !ok {
			if err := r.beginBatch(); err != nil {
				return Message{}, err
			}
			continue
		}
		message := r.message
		message.Data, r.body = data, rest
		r.message.Position++
		r.message.Sequence++
		if message.Position == r.cursor.Position {
			r.cursor = Cursor{Position: message.Position + 1, Span: r.piece.Span}
			return message, nil
		}
	}
}

func (r *Reader) fetch(ctx context.Context) error {
	if r.cursor.Position >= r.bounds.Until {
		return io.EOF
	}
	piece, err := r.merge.Next(ctx)
	if errors.Is(err, io.EOF) {
		r.bounds.Until = r.cursor.Position
	}
	if err == nil && r.cursor.Span != 0 && piece.Span != r.cursor.Span {
		r.client.directory.refresh() // a new span may mean new voters
	}
	r.piece, r.body = piece, nil
	if err == nil && len(piece.Data) == 0 {
		err = r.askIfOver(ctx)
	}
	r.endAt(r.bounds.Until)
	return err
}

func (r *Reader) beginBatch() error {
	if len(r.piece.Data) == 0 {
		return fault.New(fault.Damaged, "the batch before position %d holds fewer messages than it counts",
			r.piece.End).At(r.cursor.Position)
	}
	h := batch.Batch(r.piece.Data).Header()
	r.batch = r.piece.Data[:h.Size]
	r.body = r.batch.Body()
	r.piece.Data = r.piece.Data[h.Size:]
	if r.bounds.Pending != (api.Pending{}) {
		r.applyPending(h)
	}
	r.message.Position, r.message.Sequence, r.message.Time = h.First, h.Sequence, h.Time.Std()
	if h.Producer != r.producer || r.message.Producer == "" {
		r.producer = h.Producer
		r.message.Producer = r.names[h.Producer]
		if r.message.Producer == "" {
			r.message.Producer = fmt.Sprintf("%016x", uint64(h.Producer))
		}
	}
	return nil
}

// Messages yields the rest of the range. An error is yielded last, and the end of the range is not one.
func (r *Reader) Messages(ctx context.Context) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		for {
			message, err := r.Next(ctx)
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(Message{}, err)
				}
				return
			}
			if !yield(message, nil) {
				return
			}
		}
	}
}

// Buffered reports whether Next has a message at hand. A program that buffers its output should flush
// it when this is false, since Next may then wait.
func (r *Reader) Buffered() bool { return r.cursor.Position < r.piece.End }

// Cursor is where a later reader would carry on.
func (r *Reader) Cursor() Cursor { return r.cursor }

// Recording is the id of the recording being read, which changes from day to day.
func (r *Reader) Recording() RecordingID { return r.bounds.Recording }

// Recordings lists those that the replay covers, in order, with the first day standing for the days after it. Only a
// channel's time range has several. Each has positions of its own, and Cursor and End are about the one being read.
func (r *Reader) Recordings() []RecordingID { return r.recordings }

// Stale reports whether the range is one member's word, as ReplayOptions.Stale allows.
func (r *Reader) Stale() bool { return r.stale }

// FromStandby reports whether a standby chose the range, because no listed primary answered. It may then lack the
// newest messages. It is never so for a client that lists one site.
func (r *Reader) FromStandby() bool { return r.planned.duty == standIn }

// LeftBehind is the last of some earlier days of the channel that a replay by name leaves out, or 0. They were
// stopped, and the channel began anew. Read them by that id with AllDays, or by the name with Since.
func (r *Reader) LeftBehind() RecordingID { return r.leftBehind }

// End is where the range ends. It is Unbounded when following without a length.
func (r *Reader) End() Position { return r.bounds.Until }

// State says whether the reader is replaying history or has merged into the live stream.
func (r *Reader) State() ReaderState { return r.merge.State() }

// Close ends the replay.
func (r *Reader) Close() { r.merge.Close() }
