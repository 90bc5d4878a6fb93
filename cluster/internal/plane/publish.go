package plane

import (
	"context"
	"errors"
	"os"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// wideSessions is how many producers at a time are read several full batches at once.
const wideSessions = 2

// Publish serves a producer until its connection or the span ends. A refusal is returned only after
// all that came before it was acknowledged, so the producer knows that nothing after that is stored.
func (r *Replica) Publish(ctx context.Context, conn *transport.Conn, open wire.PublishOpen) error {
	s := &session{replica: r, conn: conn, open: open, settled: wait.NewBell()}
	opened, err := s.begin()
	if err != nil {
		return err
	}
	defer s.end()
	largest := r.plane.maxMessageSize + batch.HeaderSize
	if r.View().Recording.HasFrames() {
		largest += layout.MaxTrailerSize(min(r.plane.maxMessageSize, layout.MaxMessageSize))
	}
	conn.SetLimit(batch.HeaderSize + max(wire.BatchSize, largest))
	defer conn.Widen(r.plane.wideBuffers)()
	s.pulses = s.startPulses()
	defer s.pulses.stop()
	opened.Pulses = open.Pulses
	if err := wire.Send(conn, wire.Opened, opened); err != nil {
		return err
	}
	err = s.serve(ctx)
	if isRefusal(err) && s.lead != nil {
		return s.settle(ctx, err)
	}
	return err
}

// serve reads and stores batches until that fails.
func (s *session) serve(ctx context.Context) error {
	p := s.replica.plane
	var allowance Allowance
	var spanEnded <-chan struct{}
	if s.lead != nil {
		spanEnded = s.lead.done
	}
	for {
		readErr := s.readGroup()
		s.pulses.beginStore()
		for rest := s.group; len(rest) > 0; {
			count := p.awaitTurn(ctx, spanEnded, &allowance, rest)
			noRoom := p.awaitRoom(ctx, totalSize(rest[:count]))
			if err := s.store(rest[:count], noRoom); err != nil {
				return err
			}
			rest = rest[count:]
		}
		s.pulses.endStore()
		if readErr != nil {
			return readErr
		}
	}
}

// settle returns a refusal once all earlier messages are acknowledged. If the span ends first, their
// fate is open, and the producer is sent to the next leader instead.
func (s *session) settle(ctx context.Context, refusal error) error {
	s.ending.Store(true)
	untilSpanEnds := errors.Is(refusal, errSealed)
	for untilSpanEnds || s.waiting.Load() > 0 {
		select {
		case <-s.settled:
		case <-s.lead.done:
			return errNotLeading
		case <-ctx.Done():
			return errNotLeading
		}
	}
	return refusal
}

// readGroup reads a batch, and all that have piled up behind it, into s.group. Those that it has read
// before an error are good.
func (s *session) readGroup() error {
	clear(s.group)
	s.group = s.group[:0]
	for {
		t, payload, err := s.conn.Read()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded): // from interrupt
			return errNotLeading
		case err != nil:
			return err
		case t != wire.Batch:
			return wire.Unexpected(t)
		}
		if err := s.check(payload); err != nil {
			return err
		}
		s.group = append(s.group, payload)
		if !s.conn.Buffered() || len(s.group) >= wire.Window {
			return nil
		}
	}
}

// check refuses a payload unless it is one sound batch that follows the session's last.
func (s *session) check(payload []byte) error {
	b, rest, err := batch.Next(payload)
	largest := 0
	if err == nil {
		largest, err = b.Largest()
	}
	limit := s.replica.plane.maxMessageSize
	switch {
	case errors.Is(err, batch.ErrNewer):
		return fault.New(fault.NewerFormat, "%v; upgrade the members", err)
	case err != nil:
		return fault.New(fault.Invalid, "the producer's %v", err)
	case len(rest) > 0:
		return fault.New(fault.Invalid, "a frame must hold exactly one batch")
	case largest > limit:
		return fault.New(fault.TooLarge,
			"a message of %d bytes is over the limit of %d; split it or raise max_message_size", largest, limit)
	}
	if err := checkKind(s.replica.View().Recording, b); err != nil {
		return err
	}
	h := b.Header()
	if h.Producer != s.open.Producer || !s.followsPrevious(h) {
		return fault.New(fault.Invalid, "the batch numbered %d does not follow this producer's last one", h.Sequence)
	}
	s.previous = h
	return nil
}

func (s *session) followsPrevious(h batch.Header) bool {
	previous := &s.previous
	switch {
	case previous.Count == 0: // h is the session's first
		return true
	case s.open.Exact && h.First != previous.End():
		return false
	}
	return h.Sequence == previous.Sequence+batch.Sequence(previous.Count)
}
