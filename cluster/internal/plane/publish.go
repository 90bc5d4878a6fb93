package plane

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// maxAckBacklog is where a producer that never reads its acknowledgements is dropped.
const maxAckBacklog = 64 << 10

// session is one connection of one producer.
type session struct {
	stream *Replica
	conn   *transport.Conn
	open   wire.PublishOpen
	lead   *lead // nil on a stopped recording, where only resends are answered

	waiting atomic.Int32 // entries in lead.unacked
	settled wait.Bell    // rung when waiting reaches 0 after a refusal
	ending  atomic.Bool

	previous batch.Header // of the last batch read
	group    []batch.Batch
}

// Publish serves a producer until its connection or the span ends. A refusal is returned only after
// all that came before it was acknowledged, so the producer knows that nothing after that is stored.
func (s *Replica) Publish(ctx context.Context, conn *transport.Conn, open wire.PublishOpen) error {
	p := &session{stream: s, conn: conn, open: open, settled: wait.NewBell()}
	opened, err := p.begin()
	if err != nil {
		return err
	}
	defer p.end()
	conn.SetLimit(batch.HeaderSize + max(wire.BatchSize, opened.MaxMessageSize+batch.HeaderSize))
	if err := wire.Send(conn, wire.Opened, opened); err != nil {
		return err
	}
	for err == nil {
		if err = p.readGroup(); len(p.group) > 0 {
			if refusal := p.store(p.group, s.plane.awaitRoom(ctx, totalSize(p.group))); refusal != nil {
				err = refusal
			}
		}
	}
	if _, refusal := errors.AsType[*fault.Error](err); !refusal || p.lead == nil {
		return err
	}
	p.ending.Store(true)
	for p.waiting.Load() > 0 || errors.Is(err, errSealed) {
		select {
		case <-p.settled:
		case <-p.lead.done:
			return errNotLeading
		case <-ctx.Done():
			return errNotLeading
		}
	}
	return err
}

// errSealed keeps a producer waiting until it is known whether the recording stops or goes on elsewhere.
var errSealed = fault.New(fault.Unavailable, "the span is ending")

func (p *session) begin() (wire.PublishOpened, error) {
	s := p.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.recording
	switch {
	case s.retired || r == nil:
		return wire.PublishOpened{}, errRetired
	case p.open.Producer == 0 || p.open.Producer.Named() != (p.open.Name != ""):
		return wire.PublishOpened{}, fault.New(fault.Invalid, "a producer without a name needs a random id with the top bit set, and one with a name the id of its claim")
	case r.Stopped && p.open.ResendBelow == 0:
		return wire.PublishOpened{}, stopped(r)
	case r.Stopped && s.held < r.Stop, !r.Stopped && s.lead == nil:
		return wire.PublishOpened{}, errNotLeading
	}
	if err := errors.Join(r.CheckTag(p.open.Tag), r.CheckCursor(p.open.Acked), p.checkClaim(), r.CheckNotReplicating()); err != nil {
		return wire.PublishOpened{}, err
	}
	if p.lead = s.lead; p.lead != nil {
		p.lead.sessions[p] = struct{}{}
	}
	// Small batches keep small segments near their size.
	batchSize := int(min(wire.BatchSize, r.SegmentSize/4))
	return wire.PublishOpened{Commit: s.commit, MaxMessageSize: s.plane.MaxMessageSize, BatchSize: batchSize, Tag: r.Tag}, nil
}

func stopped(r *catalog.Recording) error {
	return fault.New(fault.Stopped, "recording %d was stopped at position %d; extend it or start a new one", r.ID, r.Stop).At(r.Stop)
}

func (p *session) end() {
	if p.lead != nil {
		p.stream.mu.Lock()
		defer p.stream.mu.Unlock()
		delete(p.lead.sessions, p)
	}
}

// interrupt ends a blocked read, but lets queued acknowledgements go out.
func (p *session) interrupt() { _ = p.conn.SetReadDeadline(time.Unix(1, 0)) }

func (p *session) checkClaim() error {
	want := catalog.Claim{Producer: p.open.Producer, Generation: p.open.Generation}
	if p.open.Name != "" && p.stream.recording.Claims[p.open.Name] != want {
		return fault.New(fault.Fenced, "another producer has claimed the name %q; this one must stop, or claim it back", p.open.Name)
	}
	return nil
}

// readGroup reads a batch and all that have piled up behind it. Those before an error are good.
func (p *session) readGroup() error {
	clear(p.group)
	p.group = p.group[:0]
	for len(p.group) == 0 || p.conn.Buffered() && len(p.group) < wire.Window {
		t, payload, err := p.conn.Read()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return errNotLeading
		case err != nil:
			return err
		case t != wire.Batch:
			return wire.Unexpected(t)
		}
		if err := p.check(payload); err != nil {
			return err
		}
		p.group = append(p.group, payload)
	}
	return nil
}

func (p *session) check(payload []byte) error {
	b, rest, err := batch.Next(payload)
	largest := 0
	if err == nil {
		largest, err = b.Largest()
	}
	switch limit := p.stream.plane.MaxMessageSize; {
	case errors.Is(err, batch.ErrNewer):
		return fault.New(fault.NewerFormat, "%v; upgrade the members", err)
	case err != nil:
		return fault.New(fault.Invalid, "the producer's %v", err)
	case len(rest) > 0:
		return fault.New(fault.Invalid, "a frame must hold exactly one batch")
	case largest > limit:
		return fault.New(fault.TooLarge, "a message of %d bytes is over the limit of %d; split it or raise max_message_size", largest, limit)
	}
	h, previous := b.Header(), p.previous
	follows := h.Sequence == previous.Sequence+batch.Sequence(previous.Count) && (!p.open.Exact || h.First == previous.End())
	if h.Producer != p.open.Producer || previous.Count > 0 && !follows {
		return fault.New(fault.Invalid, "the batch numbered %d does not follow this producer's last one", h.Sequence)
	}
	p.previous = h
	return nil
}

// store queues an acknowledgement for each batch, appending those that are not stored yet, unless
// there is no room.
func (p *session) store(group []batch.Batch, noRoom error) error {
	s := p.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.retired || s.lead != p.lead || p.lead == nil && !s.recording.Stopped:
		return errNotLeading
	case p.waiting.Load() > 2*wire.Window:
		return fault.New(fault.Limit, "a producer may have %d batches in flight", wire.Window)
	case p.lead == nil: // a cut ends a span's sessions, but this one has no span
		if err := s.recording.CheckCursor(p.open.Acked); err != nil {
			return err
		}
	}
	defer s.advance()
	for ; len(group) > 0; group = group[1:] {
		h, since := group[0].Header(), catalog.Unbounded
		if h.Sequence < p.open.ResendBelow {
			since = p.open.Acked.Position
		}
		first, stored, err := s.log.FindResent(h, since)
		if err := errors.Join(p.checkClaim(), err); err != nil {
			return err
		}
		if !stored {
			return p.appendFresh(group, noRoom)
		}
		p.await(h.Sequence, first, h.Count, arrival{})
	}
	return nil
}

func (p *session) appendFresh(group []batch.Batch, noRoom error) error {
	s, first := p.stream, group[0].Header()
	size := 0
	for _, b := range group {
		size += len(b)
	}
	end := s.log.End()
	switch {
	case p.lead == nil:
		return stopped(s.recording)
	case p.lead.sealed:
		return errSealed
	case p.open.Exact && first.First != end:
		return fault.New(fault.Conflict, "recording %d ends at position %d, not at %d as expected; read what is new and try again", s.id, end, first.First).At(end)
	case noRoom != nil:
		return noRoom
	}
	now := time.Now()
	s.log.Stamp(group, s.plane.Clock.At(now))
	next := group[len(group)-1].Header().End()
	if err := s.spread(group, size); err != nil {
		return err
	}
	p.await(first.Sequence, end, int(next-end), arrival{now, size})
	return nil
}

// await has messages acknowledged once they are committed, resent ones too.
func (p *session) await(sequence batch.Sequence, first batch.Position, count int, fresh arrival) {
	ack := wire.Ack{Sequence: sequence, Position: first, Count: count}
	ack.Span = p.stream.recording.CursorAt(ack.End()).Span
	p.waiting.Add(1)
	if p.lead == nil {
		p.acknowledge(ack, 1)
		return
	}
	p.lead.unacked = append(p.lead.unacked, unacked{p, ack, fresh})
}

func (p *session) acknowledge(ack wire.Ack, entries int) {
	fields := ack.Fields()
	if p.conn.Post(wire.Acked, fields[:]) == nil && p.conn.Backlog() > maxAckBacklog {
		p.interrupt()
	}
	if p.waiting.Add(-int32(entries)) == 0 && p.ending.Load() {
		p.settled.Ring()
	}
}
