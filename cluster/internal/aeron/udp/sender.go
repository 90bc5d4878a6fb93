package udp

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

const (
	defaultQueue   = 1 << 20
	defaultTimeout = 5 * time.Second

	// firstSetupRepeat is short, since a client often subscribes a moment after it has asked for a stream.
	firstSetupRepeat = 10 * time.Millisecond
	// revocations is how often a revocation is sent, since nothing stays behind to repeat it.
	revocations = 3
)

// Mode is how a sender finds its receivers.
type Mode int

const (
	Unicast  Mode = iota // it dials one
	Dynamic              // any number ask at its socket
	Response             // one asks at its socket, by the session id that Image.AnnounceResponse gave it
)

// SenderConfig describes a stream and where it goes.
type SenderConfig struct {
	Stream   frame.Stream
	Geometry frame.Geometry
	Start    frame.Position

	Mode Mode
	// Destination is for Unicast.
	Destination netip.AddrPort
	// Admit says who may receive in the other modes, and must not block. Nil admits all whom the socket allows.
	Admit func(netip.AddrPort) bool
	// BestEffort makes a Dynamic sender drop a receiver that falls a queue behind, and discard what is written
	// while it has none. Otherwise a sender keeps its slowest receiver's pace, and ends when the last has gone.
	BestEffort bool
	// WantResponse asks the receiver for a response stream.
	WantResponse bool

	// Linger is how long Finish serves NAKs after the last frame, and NoEndOfStream leaves that end unmarked.
	Linger        time.Duration
	NoEndOfStream bool
	// Queue is how many unsent bytes make a writer wait. The default is 1 MiB.
	Queue int
	// Timeout is how long to wait for the first receiver, and for a silent one. The default is 5 s.
	Timeout time.Duration
}

// Sender sends one session. Until an address has shown that it wants the stream, by a status message with a position
// that only a SETUP could have told it, it gets nothing but SETUPs.
type Sender struct {
	socket    *Socket
	config    SenderConfig
	key       senderKey
	connected chan struct{}
	responded chan struct{}
	done      chan struct{}
	onTick    func()

	mu      sync.Mutex
	backlog backlog
	// sent is the furthest that any receiver has been sent, and is where a new one joins.
	sent         frame.Position
	destinations []*destination
	// room is closed when the queue is half empty, and drained when it is empty. Each is nil while nobody waits.
	room, drained chan struct{}

	finishing bool
	ended     bool
	err       error
	response  catalog.SessionID

	pulse     pulse
	waited    time.Duration // for the first receiver
	lingered  time.Duration
	datagrams [][]byte
	scratch   []byte
}

// Send adds a Sender to the socket.
func (s *Socket) Send(config SenderConfig) (*Sender, error) {
	if err := checkStart(config.Geometry, config.Start); err != nil {
		return nil, err
	}
	key := senderKey{stream: config.Stream}
	if config.Mode == Unicast {
		key.peer = unmapped(config.Destination)
		if !key.peer.IsValid() || key.peer.Port() == 0 {
			return nil, fault.New(fault.Invalid,
				"an Aeron stream needs a destination with a port; give endpoint=HOST:PORT")
		}
	}
	config.BestEffort = config.BestEffort && config.Mode == Dynamic
	config.Queue = cmp.Or(config.Queue, defaultQueue)
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	sender := &Sender{
		socket:    s,
		config:    config,
		key:       key,
		connected: make(chan struct{}),
		responded: make(chan struct{}),
		done:      make(chan struct{}),
		backlog:   backlog{stream: config.Stream, geometry: config.Geometry, end: config.Start},
		sent:      config.Start,
		scratch:   make([]byte, 0, 64),
	}
	sender.onTick = sender.tick
	sender.mu.Lock()
	defer sender.mu.Unlock()
	if err := s.addSender(sender); err != nil {
		return nil, err
	}
	if !config.BestEffort {
		sender.awaitReceiver(time.Now())
	}
	return sender, nil
}

func (s *Socket) addSender(sender *Sender) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	if stream := sender.Stream(); s.senders[sender.key] != nil {
		return fault.New(fault.Conflict, "session %d of stream %d is being sent on that channel already; "+
			"stop it, or choose another session-id", stream.SessionID, stream.StreamID)
	}
	s.senders[sender.key] = sender
	if sender.config.Mode == Dynamic {
		s.dynamic = append(slices.Clone(s.dynamic), sender)
	}
	return nil
}

func (s *Socket) removeSender(sender *Sender) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.senders, sender.key)
	s.dynamic = slices.DeleteFunc(slices.Clone(s.dynamic), func(other *Sender) bool { return other == sender })
}

func (s *Sender) Stream() frame.Stream { return s.config.Stream }

// Connected is closed once there has been a receiver.
func (s *Sender) Connected() <-chan struct{} { return s.connected }

// Done is closed when the sender has ended.
func (s *Sender) Done() <-chan struct{} { return s.done }

// Err says why the sender has ended. It is nil before that, and after a Finish that sent everything.
func (s *Sender) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Position returns where the next frame that is written will begin.
func (s *Sender) Position() frame.Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backlog.end
}

// HasReceivers reports whether anyone receives the stream now.
func (s *Sender) HasReceivers() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.destinations) > 0
}

// ResponseSession waits for the receiver to name the session of its response stream.
func (s *Sender) ResponseSession(ctx context.Context) (catalog.SessionID, error) {
	select {
	case <-s.responded:
		return s.response, nil
	case <-s.done:
		return 0, cmp.Or(s.Err(), ErrClosed)
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

// Write copies a run of frames to the stream, and gives each its session, stream, term id and term offset. It waits
// while the queue is full. After an error, Position says how much was taken. One goroutine at a time may call it.
func (s *Sender) Write(ctx context.Context, frames []byte) error {
	for len(frames) > 0 {
		err := s.whenRoom(ctx, func() (err error) {
			for len(frames) > 0 && s.hasRoom() {
				frames, err = s.backlog.addRun(frames)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Send copies a message to the stream, in fragments if need be. It waits while the queue is full.
func (s *Sender) Send(ctx context.Context, message []byte) error {
	return s.whenRoom(ctx, func() error { return s.addMessage(message) })
}

// Offer is Send, but returns ErrFull where that would wait.
func (s *Sender) Offer(message []byte) error {
	room, err := s.ifRoom(func() error { return s.addMessage(message) })
	if room != nil {
		return ErrFull
	}
	return err
}

func (s *Sender) addMessage(message []byte) error {
	g := s.config.Geometry
	if len(message) > frame.MaxMessage(g) {
		return fault.New(fault.TooLarge, "a message of %d bytes is over the %d that a term of %d bytes allows; "+
			"raise the channel's term-length", len(message), frame.MaxMessage(g), g.TermLength)
	}
	if !s.config.BestEffort || len(s.destinations) > 0 {
		s.backlog.addMessage(message)
	}
	return nil
}

func (s *Sender) whenRoom(ctx context.Context, add func() error) error {
	for {
		room, err := s.ifRoom(add)
		if room == nil {
			return err
		}
		select {
		case <-room:
		case <-s.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// ifRoom calls add under the lock and sends what it added, or else returns a channel on which to wait for room.
func (s *Sender) ifRoom(add func() error) (room <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended || s.finishing {
		return nil, cmp.Or(s.err, ErrClosed)
	}
	if s.config.BestEffort {
		s.drop(func(d *destination) bool { return s.backlog.end-d.next >= frame.Position(s.config.Queue) }, nil)
	}
	if !s.hasRoom() {
		if s.room == nil {
			s.room = make(chan struct{})
		}
		return s.room, nil
	}
	err = add()
	s.advance(time.Now())
	return nil, err
}

// unsent is how much the slowest receiver has yet to be sent.
func (s *Sender) unsent() int {
	slowest := s.sent
	for _, d := range s.destinations {
		slowest = min(slowest, d.next)
	}
	return int(s.backlog.end - slowest)
}

func (s *Sender) hasRoom() bool { return s.unsent() < s.config.Queue }

// Drain waits until there has been a receiver, and all that was written has been sent.
func (s *Sender) Drain(ctx context.Context) error {
	s.mu.Lock()
	if s.drained == nil {
		s.drained = make(chan struct{})
	}
	drained := s.drained
	if !s.ended {
		s.advance(time.Now())
	}
	s.mu.Unlock()
	select {
	case <-drained:
		return nil
	case <-s.done:
		return s.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Finish sends what is queued and marks the end. It then serves NAKs until the receivers have left or Linger has
// passed. If ctx ends first, it closes the sender.
func (s *Sender) Finish(ctx context.Context) error {
	s.mu.Lock()
	s.finishing = true
	if !s.ended {
		s.advance(time.Now())
	}
	s.mu.Unlock()
	select {
	case <-s.done:
		return s.Err()
	case <-ctx.Done():
		s.Close()
		return context.Cause(ctx)
	}
}

// Revoke ends the stream at once. A stock receiver then discards what it has not yet delivered.
func (s *Sender) Revoke() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.destinations {
		for range revocations {
			s.sendHeartbeat(d, frame.EndOfStream|frame.Revoked)
		}
	}
	s.end(ErrClosed)
}

// Close ends the stream at once, and tells the receivers nothing.
func (s *Sender) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(ErrClosed)
}

func (s *Sender) end(err error) {
	if s.ended {
		return
	}
	s.ended, s.err = true, err
	s.destinations = nil
	s.pulse.stop()
	s.backlog.release(s.backlog.end)
	s.socket.removeSender(s)
	close(s.done)
}

// advance sends what the windows allow, and does all that follows from it.
func (s *Sender) advance(now time.Time) {
	if s.config.BestEffort && len(s.destinations) == 0 {
		s.sent = s.backlog.end
	}
	for _, d := range s.destinations {
		s.transmit(d, now)
	}
	s.backlog.release(s.neededFrom())
	if s.room != nil && s.unsent() <= s.config.Queue/2 {
		close(s.room)
		s.room = nil
	}
	if s.drained != nil && s.isDrained() {
		close(s.drained)
		s.drained = nil
	}
	if s.hasSentAll() && !s.lingers() {
		s.end(nil)
	}
}

func (s *Sender) isDrained() bool {
	return s.unsent() == 0 && (s.config.BestEffort || isClosed(s.connected))
}

func (s *Sender) hasSentAll() bool { return s.finishing && s.isDrained() }

// lingers reports whether some receiver may still ask for the last frames.
func (s *Sender) lingers() bool {
	mayAsk := func(d *destination) bool { return !s.config.NoEndOfStream || d.reported < s.backlog.end }
	return s.lingered < s.config.Linger && slices.ContainsFunc(s.destinations, mayAsk)
}

func (s *Sender) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return
	}
	now := time.Now()
	elapsed := s.pulse.fired(now)
	if !isClosed(s.connected) {
		s.waited += elapsed
		s.awaitReceiver(now)
		return
	}
	if s.hasSentAll() {
		s.lingered += elapsed
	}
	for _, d := range s.destinations {
		d.silence += elapsed
	}
	s.drop(func(d *destination) bool { return d.silence >= s.config.Timeout }, ErrReceiverGone)
	s.advance(now)
	for _, d := range s.destinations {
		if now.Sub(d.lastSent) >= beat/2 {
			s.sendHeartbeat(d, s.endFlag(d))
		}
	}
	if len(s.destinations) > 0 {
		s.pulse.within(now, beat, s.onTick)
	}
}

func (s *Sender) awaitReceiver(now time.Time) {
	if s.waited >= s.config.Timeout {
		s.end(ErrNoReceiver)
		return
	}
	if s.config.Mode == Unicast {
		s.sendSetup(route{remote: s.key.peer}, s.sent)
	}
	s.pulse.within(now, min(max(s.waited, firstSetupRepeat), beat), s.onTick)
}
