package plane

import (
	"errors"
	"fmt"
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

// errSealed keeps a producer waiting until it is known whether the recording stops or goes on elsewhere.
var errSealed = fault.New(fault.Unavailable, "the span is ending")

// ErrRolled turns away a producer that has come just after a roll. Nothing was said to it, and the successor can serve it.
var ErrRolled = fault.New(fault.Unavailable, "the recording has just rolled")

// session is one connection of one producer.
type session struct {
	replica *Replica
	conn    *transport.Conn
	open    wire.PublishOpen // the replica's lock guards its ResendBelow, which a later session may raise
	lead    *lead            // nil on a stopped recording, where only resends are answered

	waiting atomic.Int32 // the session's entries in lead.unacked; never negative, which acknowledge asserts
	ending  atomic.Bool  // a refusal waits for them
	settled wait.Bell    // rung when waiting reaches 0 while ending

	// Each acknowledgement goes on from the one before, with no gap and no repeat, which acknowledge
	// asserts. The replica's lock guards it.
	lastAck wire.Ack

	// Only the goroutine that reads the connection uses these.
	previous batch.Header // of the last batch read
	group    []batch.Batch
	pulses   *pulser
}

// begin checks the producer's request, and ties the session to the present lead. It takes the replica's lock.
func (s *session) begin() (wire.PublishOpened, error) {
	r := s.replica
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := s.checkOpen(); err != nil {
		return wire.PublishOpened{}, err
	}
	s.lead = r.lead
	if s.lead != nil {
		s.warnEarlierSessions()
		s.lead.sessions[s] = struct{}{}
	}
	longest := r.longestMessage()
	return wire.PublishOpened{
		Commit:         r.commit,
		MaxMessageSize: min(r.plane.maxMessageSize, longest),
		TermLimited:    longest < batch.MaxMessageSize && longest <= r.plane.maxMessageSize,
		// Small batches keep small segments near their size.
		BatchSize: int(min(wire.BatchSize, r.recording.SegmentSize/4)),
		Tag:       r.recording.Tag,
	}, nil
}

// warnEarlierSessions tells the producer's other sessions which batches it resends. A frozen relay or proxy may
// deliver the originals so late that the log has forgotten the producer, and they must not pass for new then.
// It needs the replica's lock.
func (s *session) warnEarlierSessions() {
	if s.open.ResendBelow == 0 {
		return
	}
	for earlier := range s.lead.sessions {
		if earlier.open.Producer == s.open.Producer {
			earlier.open.ResendBelow = max(earlier.open.ResendBelow, s.open.ResendBelow)
		}
	}
}

// checkOpen returns the reason why the producer may not begin, if there is one. It needs the replica's lock.
func (s *session) checkOpen() error {
	r := s.replica
	recording := r.recording
	hasName := s.open.Name != ""
	hasResends := s.open.ResendBelow != 0
	if err := r.plane.store.Applied().Site.CheckTakesWrites(); err != nil {
		return err
	}
	switch {
	case r.retired || recording == nil:
		return errRetired
	case s.open.Producer == 0 || s.open.Producer.Named() != hasName:
		return fault.New(fault.Invalid,
			"a producer without a name needs a random id with the top bit set, and one with a name the id of its claim")
	case recording.TakesFrames() && s.open.Name != catalog.AeronProducer:
		return recording.CheckTakesMessages()
	case recording.Rolled():
		return ErrRolled
	case recording.Stopped && !hasResends:
		return stoppedError(recording)
	case recording.Stopped && r.held < recording.Stop: // this copy cannot say which resends are stored
		return errNotLeading
	case !recording.Stopped && r.lead == nil:
		return errNotLeading
	}
	return errors.Join(
		recording.CheckTag(s.open.Tag),
		recording.CheckAcknowledged(s.open.Acked),
		s.checkClaim(),
		recording.CheckNotReplicating(),
	)
}

func stoppedError(recording *catalog.Recording) error {
	return fault.New(fault.Stopped, "recording %d was stopped at position %d; extend it or start a new one",
		recording.ID, recording.Stop).At(recording.Stop)
}

// checkClaim fences a named producer whose name is released or is another's. It needs the replica's lock.
func (s *session) checkClaim() error {
	if s.open.Name == "" {
		return nil
	}
	own := catalog.Claim{Producer: s.open.Producer, Generation: s.open.Generation}
	if s.replica.recording.Claims[s.open.Name] == own {
		return nil
	}
	if err := s.replica.recording.CheckNotReleased(s.open.Name); err != nil {
		return err
	}
	return fault.New(fault.Fenced,
		"another producer has claimed the name %q; this one must stop, or claim it back", s.open.Name)
}

// end undoes begin. It takes the replica's lock.
func (s *session) end() {
	if s.lead == nil {
		return
	}
	s.replica.mu.Lock()
	defer s.replica.mu.Unlock()
	delete(s.lead.sessions, s)
}

// interrupt ends a blocked read, but lets queued acknowledgements go out. It may be called with any lock held.
func (s *session) interrupt() {
	longAgo := time.Unix(1, 0)
	_ = s.conn.SetReadDeadline(longAgo)
}

// store queues an acknowledgement for each batch, appending those that are not stored yet. If noRoom is
// set, it is the answer to those, while resent ones are still acknowledged. It takes the replica's lock.
func (s *session) store(group []batch.Batch, noRoom error) error {
	r := s.replica
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := s.checkStillValid(); err != nil {
		return err
	}
	defer r.advance()
	for i, b := range group {
		h := b.Header()
		searchFrom := catalog.Unbounded
		if h.Sequence < s.open.ResendBelow {
			searchFrom = s.open.Acked.Position
		}
		first, stored, err := r.log.FindResent(h, searchFrom)
		if err := errors.Join(s.checkClaim(), err); err != nil {
			return err
		}
		if !stored {
			return s.appendFresh(group[i:], noRoom)
		}
		s.queueAck(h.Sequence, first, h.Count, arrival{})
	}
	return nil
}

// checkStillValid refuses a session that has outlived its span, or ignores its window. It needs the
// replica's lock.
func (s *session) checkStillValid() error {
	r := s.replica
	onlyResends := s.lead == nil
	switch {
	case r.retired || r.lead != s.lead:
		return errNotLeading
	case onlyResends && !r.recording.Stopped: // the recording was extended
		return errNotLeading
	case s.waiting.Load() > 2*wire.Window:
		return fault.New(fault.Limit, "a producer may have %d batches in flight", wire.Window)
	case onlyResends:
		// Other sessions learn of a cut because their span ends. This one has no span, so it must look.
		return r.recording.CheckAcknowledged(s.open.Acked)
	}
	return nil
}

// appendFresh stamps, sends and writes batches that are not stored yet. It needs the replica's lock.
func (s *session) appendFresh(group []batch.Batch, noRoom error) error {
	r := s.replica
	sent := group[0].Header() // as the producer wrote it, before the stamp
	end := r.log.End()
	switch {
	case s.lead == nil:
		return stoppedError(r.recording)
	case s.lead.sealed:
		return errSealed
	case s.open.Exact && sent.First != end:
		return fault.New(fault.Conflict,
			"recording %d ends at position %d, not at %d as expected; read what is new and try again",
			r.id, end, sent.First).At(end)
	case noRoom != nil:
		return noRoom
	}
	if err := r.checkLongest(group); err != nil {
		return err
	}
	hasFrames := r.recording.HasFrames()
	if hasFrames {
		if err := r.fitFrames(group); err != nil {
			return err
		}
	}
	fresh := arrival{at: time.Now(), bytes: totalSize(group)}
	r.log.Stamp(group, r.plane.clock.At(fresh.at))
	newEnd := group[len(group)-1].Header().End()
	if err := r.spread(group, fresh); err != nil {
		return err
	}
	if hasFrames {
		r.noteFrames(group)
	}
	s.queueAck(sent.Sequence, end, int(newEnd-end), fresh)
	return nil
}

// queueAck has messages acknowledged once they are committed, resent ones too. It needs the replica's lock.
func (s *session) queueAck(sequence batch.Sequence, first batch.Position, count int, fresh arrival) {
	ack := wire.Ack{Sequence: sequence, Position: first, Count: count}
	ack.Span = s.replica.recording.CursorAt(ack.End()).Span
	s.waiting.Add(1)
	if s.lead == nil {
		s.acknowledge(ack, 1) // all of a stopped recording is committed
		return
	}
	s.lead.unacked = append(s.lead.unacked, unacked{session: s, ack: ack, fresh: fresh})
}

// acknowledge sends one acknowledgement that covers so many queued entries. It needs the replica's lock.
func (s *session) acknowledge(ack wire.Ack, entries int) {
	expected := s.lastAck.Sequence + batch.Sequence(s.lastAck.Count)
	if s.lastAck.Count > 0 && ack.Sequence != expected {
		panic(fmt.Sprintf("plane: producer %d of recording %d would get the acknowledgement %+v after %+v",
			s.open.Producer, s.replica.id, ack, s.lastAck))
	}
	s.lastAck = ack

	fields := ack.Fields()
	err := s.conn.Post(wire.Acked, fields[:])
	if err == nil && s.conn.Backlog() > maxAckBacklog {
		s.interrupt()
	}

	waiting := s.waiting.Add(-int32(entries))
	if waiting < 0 {
		panic(fmt.Sprintf("plane: producer %d of recording %d has %d entries waiting after an acknowledgement of %d",
			s.open.Producer, s.replica.id, waiting, entries))
	}
	if waiting == 0 && s.ending.Load() {
		s.settled.Ring()
	}
}
