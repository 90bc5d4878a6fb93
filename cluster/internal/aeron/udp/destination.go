package udp

import (
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

const (
	maxDestinations = 256

	// resendInterval is how long repeats of a NAK are ignored. A stock receiver sends one every 100 µs.
	resendInterval = 10 * time.Millisecond
	// maxResend bounds the answer to one NAK.
	maxResend = 2 << 20
	// maxInFlight bounds what is kept for a receiver, whatever window it offers, unless one message needs more.
	maxInFlight = 4 << 20
	// joinHistory is kept by a dynamic sender for a receiver whose SETUP is still on its way.
	joinHistory = 1 << 20
	// congestionPause is the wait after the kernel had no room for a datagram.
	congestionPause = time.Millisecond
)

// destination is a receiver that has shown that it wants the stream. Its sender's lock guards it.
type destination struct {
	route      route
	receiverID int64
	// next is the first frame that it has not been sent. A receiver that merges two sources may report more.
	next, reported, limit frame.Position
	toldOfEnd             bool

	silence  time.Duration
	lastSent time.Time
	resends  [naksAtOnce]resend // the newest first
}

type resend struct {
	from, to frame.Position
	at       time.Time
}

func (s *Sender) destinationAt(from route) *destination {
	for _, d := range s.destinations {
		if d.route.remote == from.remote {
			return d
		}
	}
	return nil
}

// mayJoin reports whether an address that is no destination may become one.
func (s *Sender) mayJoin(from route) bool {
	counters := s.socket.counters
	switch {
	case s.config.Mode == Unicast:
		return true // the socket passes on only what the dialled address sends
	case s.config.Admit != nil && !s.config.Admit(from.remote):
		counters.NotAllowed.Add(1)
	case s.config.Mode == Response && len(s.destinations) > 0:
		counters.WrongSource.Add(1)
	case len(s.destinations) >= maxDestinations:
		counters.OverLimit.Add(1)
	default:
		return true
	}
	return false
}

// introduce sends one SETUP to a stranger that has asked the socket for its streams. Nothing is remembered of it.
func (s *Sender) introduce(to route) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended && s.destinationAt(to) == nil && s.mayJoin(to) {
		s.sendSetup(to, s.sent)
	}
}

func (s *Sender) onStatus(status frame.Status, from route, now time.Time) {
	position := frame.PositionOf(s.config.Geometry, status.TermID, status.TermOffset)
	d := s.destinationAt(from)
	switch {
	case status.Flags.Has(frame.SendSetup) && d != nil:
		s.sendSetup(from, d.next)
	case status.Flags.Has(frame.SendSetup):
		if s.mayJoin(from) {
			s.sendSetup(from, s.sent)
		}
	case status.Flags.Has(frame.Leaving):
		s.drop(func(other *destination) bool { return other == d }, ErrReceiverGone)
		s.advance(now)
	case d == nil && !s.isPlausible(position):
		s.socket.counters.Unwanted.Add(1)
	case d != nil || s.mayJoin(from):
		if d == nil {
			d = s.join(from, status.ReceiverID, now)
		}
		d.silence = 0
		d.reported = max(d.reported, position)
		d.limit = max(d.limit, position+frame.Position(status.Window))
		s.advance(now)
	}
}

// isPlausible reports whether a receiver can have got a position from this stream. It may lie to either side of
// what was sent, if the receiver also has the stream from elsewhere.
func (s *Sender) isPlausible(position frame.Position) bool {
	halfTerm := frame.Position(s.config.Geometry.TermLength / 2)
	lowest := s.sent - halfTerm
	if s.config.Mode == Dynamic {
		lowest = s.backlog.start()
	}
	return lowest <= position && position <= s.sent+halfTerm
}

func (s *Sender) join(from route, receiverID int64, now time.Time) *destination {
	// A receiver that appears at a new address has taken over, so nothing need wait for the old one.
	s.destinations = slices.DeleteFunc(s.destinations, func(d *destination) bool { return d.receiverID == receiverID })
	d := &destination{route: from, receiverID: receiverID, next: s.sent}
	s.destinations = append(s.destinations, d)
	if !isClosed(s.connected) {
		close(s.connected)
	}
	s.pulse.within(now, beat, s.onTick)
	return d
}

// drop removes destinations. If none remains and the stream was not all sent, the sender ends for that reason.
func (s *Sender) drop(unwanted func(*destination) bool, reason error) {
	if !slices.ContainsFunc(s.destinations, unwanted) {
		return
	}
	s.destinations = slices.DeleteFunc(s.destinations, unwanted)
	switch {
	case len(s.destinations) > 0:
	case s.config.BestEffort:
		s.sent = s.backlog.end
	case s.hasSentAll():
		s.end(nil)
	default:
		s.end(reason)
	}
}

// neededFrom returns the lowest position that a receiver may still ask for.
func (s *Sender) neededFrom() frame.Position {
	needed := s.sent
	if s.config.Mode == Dynamic {
		needed -= min(joinHistory, frame.Position(s.config.Geometry.TermLength/2))
	}
	for _, d := range s.destinations {
		needed = min(needed, d.next, d.reported)
	}
	return needed
}

// transmit sends a destination all that its window allows.
func (s *Sender) transmit(d *destination, now time.Time) {
	// A receiver that reports only whole messages needs the longest in flight, with the padding before it.
	g := s.config.Geometry
	inFlight := max(maxInFlight, 2*frame.FramedLength(g, frame.MaxMessage(g)))
	limit := min(d.limit, d.reported+frame.Position(inFlight))
	if next := s.sendRange(d.route, d.next, limit, now); next > d.next {
		d.next, d.lastSent = next, now
		s.sent = max(s.sent, next)
	}
	if !d.toldOfEnd && s.endFlag(d) != 0 {
		d.toldOfEnd = true
		s.sendHeartbeat(d, frame.EndOfStream)
	}
}

// sendRange sends the frames between a frame's position and a limit, and returns how far it got.
func (s *Sender) sendRange(to route, from, limit frame.Position, now time.Time) frame.Position {
	for from < min(limit, s.backlog.end) {
		s.datagrams, from = s.backlog.pack(s.datagrams[:0], from, limit)
		if sent := s.socket.send(to, s.datagrams...); sent < len(s.datagrams) {
			s.pulse.within(now, congestionPause, s.onTick)
			return frame.Frame(s.datagrams[sent]).Position(s.config.Geometry)
		}
		if len(s.datagrams) < datagramsPerSend {
			break
		}
	}
	return from
}

func (s *Sender) onNak(nak frame.Nak, from route, now time.Time) {
	counters := s.socket.counters
	d := s.destinationAt(from)
	if d == nil {
		counters.Unwanted.Add(1)
		return
	}
	counters.NaksReceived.Add(1)
	position := frame.PositionOf(s.config.Geometry, nak.TermID, nak.TermOffset)
	if position >= d.next || d.hasJustResent(position, now) || !s.backlog.hasFrameAt(position) {
		return
	}
	// The first datagram begins exactly where the NAK does. A stock receiver discards one whose first frame it has.
	length := min(max(nak.Length, s.config.Geometry.MTU), maxResend)
	end := s.sendRange(d.route, position, min(position+frame.Position(length), d.next), now)
	copy(d.resends[1:], d.resends[:])
	d.resends[0] = resend{position, end, now}
	counters.ResentBytes.Add(uint64(end - position))
}

func (d *destination) hasJustResent(position frame.Position, now time.Time) bool {
	for _, r := range d.resends {
		if r.from <= position && position < r.to && now.Sub(r.at) < resendInterval {
			return true
		}
	}
	return false
}

func (s *Sender) onError(refusal frame.Error, from route) {
	reason := fault.New(fault.Conflict, "the subscriber rejected the stream: %q", refusal.Text)
	if s.config.Mode == Unicast {
		s.end(reason)
		return
	}
	s.drop(func(d *destination) bool { return d.route.remote == from.remote }, reason)
}

func (s *Sender) onResponseSetup(setup frame.ResponseSetup) {
	if s.config.Mode == Unicast && s.config.WantResponse && !isClosed(s.responded) {
		s.response = setup.Response
		close(s.responded)
	}
}

func (s *Sender) onRTT(rtt frame.RTT, from route) {
	if s.destinationAt(from) != nil {
		s.socket.send(from, rtt.Echo().Append(s.scratch))
	}
}

func (s *Sender) sendSetup(to route, position frame.Position) {
	setup := frame.Setup{Stream: s.config.Stream, Geometry: s.config.Geometry}
	setup.TermID, setup.TermOffset = frame.TermOf(s.config.Geometry, position)
	if s.config.Mode == Dynamic {
		setup.Flags |= frame.Group
	}
	if s.config.WantResponse {
		setup.Flags |= frame.WantsResponse
	}
	s.socket.send(to, setup.Append(s.scratch))
}

// endFlag marks the heartbeats of a destination that has been sent the whole stream.
func (s *Sender) endFlag(d *destination) frame.Flags {
	if s.finishing && d.next == s.backlog.end && !s.config.NoEndOfStream {
		return frame.EndOfStream
	}
	return 0
}

func (s *Sender) sendHeartbeat(d *destination, flags frame.Flags) {
	heartbeat := frame.Header{Flags: frame.Whole | flags, Type: frame.TypeData, Stream: s.config.Stream}
	heartbeat.TermID, heartbeat.TermOffset = frame.TermOf(s.config.Geometry, d.next)
	s.socket.send(d.route, heartbeat.Append(s.scratch))
}
