package udp

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

const (
	defaultSessions = 64
	defaultSilence  = 10 * time.Second

	// callInterval is how often a dynamic sender is reminded of this receiver.
	callInterval = time.Second
	// askInterval is over two of a stock sender's SETUP intervals. A request that crosses its answer would make a
	// sender with fc=min wait five seconds for a further receiver.
	askInterval = 250 * time.Millisecond
	maxAsked    = 256
)

// ReceiverConfig says which sessions a Receiver takes, and what it tells their senders.
type ReceiverConfig struct {
	StreamID catalog.StreamID
	// SessionID is nil to take every session.
	SessionID *catalog.SessionID
	// Control is the address of a sender that waits to be asked, and then only its datagrams count.
	// It is zero if senders dial this socket.
	Control netip.AddrPort
	// Response is set if that sender is a response channel's, which must be asked for its session by id.
	Response bool

	// ReceiverID is random if zero. Whoever takes over from another receiver should use the same.
	ReceiverID int64
	GroupTag   *int64
	// Window is the most that a sender may send beyond what has been read. An image takes at most about eight
	// windows of memory, as it needs them. The default is 2 MiB, and no window exceeds the socket's buffer.
	Window int
	// ManualCommit makes senders keep all that lies beyond Image.Commit. Without it, reading commits.
	ManualCommit bool

	// MaxSessions bounds the open images, accepted or not. The default is 64.
	MaxSessions int
	// Silence is how long a sender may say nothing before ErrSilent. The default is 10 s.
	Silence time.Duration
}

// Receiver finds the sessions of one stream id at a socket. The socket's lock guards it.
type Receiver struct {
	socket  *Socket
	config  ReceiverConfig
	arrived chan struct{}
	done    chan struct{}

	images  map[catalog.SessionID]*Image
	open    int      // images that have not left
	waiting []*Image // for Accept
	// accepting is set by the first Accept. Until then an unknown session may be one that is about to be resumed.
	accepting bool
	asked     map[catalog.SessionID]time.Time

	pulse    pulse
	nextCall time.Duration // zero until the first call
}

// Receive adds a Receiver to the socket. It sends nothing before its first Accept or Resume.
func (s *Socket) Receive(config ReceiverConfig) (*Receiver, error) {
	if config.Response && (config.SessionID == nil || !config.Control.IsValid()) {
		return nil, fault.New(fault.Invalid, "a response channel needs a control address and a session id")
	}
	config.Control = unmapped(config.Control)
	config.ReceiverID = cmp.Or(config.ReceiverID, random64())
	config.Window = min(cmp.Or(config.Window, defaultWindow), s.window)
	config.MaxSessions = cmp.Or(config.MaxSessions, defaultSessions)
	config.Silence = cmp.Or(config.Silence, defaultSilence)
	r := &Receiver{
		socket:  s,
		config:  config,
		arrived: make(chan struct{}, 1),
		done:    make(chan struct{}),
		images:  map[catalog.SessionID]*Image{},
		asked:   map[catalog.SessionID]time.Time{},
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	s.receivers[config.StreamID] = append(s.receivers[config.StreamID], r)
	return r, nil
}

// Accept waits for a new session. Its sender hears nothing until Image.Start.
//
// Resume all known sessions before the first Accept, from which on senders of unknown ones are asked for a SETUP.
// A stock sender with fc=min or fc=tagged then waits for a new receiver id, for five seconds if none comes.
func (r *Receiver) Accept(ctx context.Context) (*Image, error) {
	for {
		if image := r.next(); image != nil {
			return image, nil
		}
		select {
		case <-r.arrived:
		case <-r.done:
			return nil, ErrClosed
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (r *Receiver) next() *Image {
	r.socket.mu.Lock()
	defer r.socket.mu.Unlock()
	r.accepting = true
	r.beginCalling()
	if len(r.waiting) == 0 {
		return nil
	}
	image := r.waiting[0]
	r.waiting = slices.Delete(r.waiting, 0, 1)
	if len(r.waiting) > 0 {
		signal(r.arrived)
	}
	return image
}

// Resume continues a session that another receiver has taken up to a position, and needs no SETUP. The image is
// started. With a zero source it is tied to the control address, or else to the first that it hears.
// It takes the place of any image that the session has, so that the session is never unknown in between.
func (r *Receiver) Resume(
	session catalog.SessionID, g frame.Geometry, at frame.Position, source netip.AddrPort,
) (*Image, error) {
	if err := checkStart(g, at); err != nil {
		return nil, err
	}
	r.socket.mu.Lock()
	defer r.socket.mu.Unlock()
	if isClosed(r.done) {
		return nil, ErrClosed
	}
	if known := r.images[session]; known != nil {
		known.close()
	}
	now := time.Now()
	image := r.add(session, g, at, route{remote: cmp.Or(r.config.Control, unmapped(source))}, now)
	r.beginCalling()
	image.resume(now)
	return image, nil
}

func checkStart(g frame.Geometry, at frame.Position) error {
	if at < 0 || at != frame.Align(at) {
		return fault.New(fault.Invalid, "an Aeron stream cannot begin at %d; use a multiple of 32", at)
	}
	return g.Check()
}

// Close closes the receiver's images too, and tells their senders nothing.
func (r *Receiver) Close() {
	s := r.socket
	s.mu.Lock()
	defer s.mu.Unlock()
	if isClosed(r.done) {
		return
	}
	close(r.done)
	r.pulse.stop()
	for _, image := range r.images {
		image.close()
	}
	id := r.config.StreamID
	s.receivers[id] = slices.DeleteFunc(s.receivers[id], func(other *Receiver) bool { return other == r })
	if len(s.receivers[id]) == 0 {
		delete(s.receivers, id)
	}
}

func (r *Receiver) wants(session catalog.SessionID, source netip.AddrPort) bool {
	otherSession := r.config.SessionID != nil && *r.config.SessionID != session
	otherSender := r.config.Control.IsValid() && r.config.Control != source
	return !otherSession && !otherSender
}

func (r *Receiver) onData(datagram []byte, from route) {
	first := frame.Frame(datagram)
	if image := r.images[first.Stream().SessionID]; image != nil {
		image.onData(datagram, from)
		return
	}
	r.socket.counters.Unwanted.Add(1)
	hasEnded := first.IsHeartbeat() && first.Flags().Has(frame.EndOfStream)
	if r.accepting && !hasEnded && r.open < r.config.MaxSessions {
		r.askForSetup(first.Stream(), from)
	}
}

// askForSetup is needed because a sender that has had any receiver sends no SETUP of its own accord.
func (r *Receiver) askForSetup(stream frame.Stream, to route) {
	now := r.socket.now
	if now.Sub(r.asked[stream.SessionID]) < askInterval {
		return
	}
	if len(r.asked) >= maxAsked {
		clear(r.asked)
	}
	r.asked[stream.SessionID] = now
	r.sendStatus(frame.Status{Flags: frame.SendSetup, Stream: stream}, to)
}

func (r *Receiver) onSetup(setup frame.Setup, from route) {
	session := setup.Stream.SessionID
	if known := r.images[session]; known != nil {
		if !known.givesWayTo(setup, from) {
			known.onSetup(setup, from)
			return
		}
		known.close()
	}
	if r.open >= r.config.MaxSessions {
		r.socket.counters.OverLimit.Add(1)
		return
	}
	image := r.add(session, setup.Geometry, setup.Position(), from, r.socket.now)
	image.wantsResponse = setup.Flags.Has(frame.WantsResponse)
	r.waiting = append(r.waiting, image)
	signal(r.arrived)
}

func (r *Receiver) onRTT(rtt frame.RTT, from route) {
	if image := r.images[rtt.Stream.SessionID]; image != nil && image.state == started && image.isFrom(from) {
		r.socket.send(from, rtt.Echo().Append(r.socket.scratch))
	}
}

func (r *Receiver) add(
	session catalog.SessionID, g frame.Geometry, at frame.Position, from route, now time.Time,
) *Image {
	image := newImage(r, frame.Stream{SessionID: session, StreamID: r.config.StreamID}, g, at, from)
	image.pulse.within(now, beat, image.onTick)
	r.images[session] = image
	r.open++
	delete(r.asked, session)
	return image
}

func (r *Receiver) sendStatus(status frame.Status, to route) {
	status.ReceiverID = r.config.ReceiverID
	if tag := r.config.GroupTag; tag != nil {
		status.HasGroupTag, status.GroupTag = true, *tag
	}
	r.socket.send(to, status.Append(r.socket.scratch))
}

func (r *Receiver) beginCalling() {
	if r.config.Control.IsValid() && r.nextCall == 0 {
		r.nextCall = beat
		r.call(time.Now())
	}
}

// call asks the sender at the control address for its streams. The first calls come sooner, since a publisher
// often starts just after its recording was asked for.
func (r *Receiver) call(now time.Time) {
	if isClosed(r.done) {
		return
	}
	status := frame.Status{Flags: frame.SendSetup}
	if r.config.Response {
		status.Stream = frame.Stream{SessionID: *r.config.SessionID, StreamID: r.config.StreamID}
	}
	if !r.config.Response || len(r.images) == 0 {
		r.sendStatus(status, route{remote: r.config.Control})
	}
	r.pulse.within(now, r.nextCall, r.tick)
	r.nextCall = min(2*r.nextCall, callInterval)
}

func (r *Receiver) tick() {
	r.socket.mu.Lock()
	defer r.socket.mu.Unlock()
	now := time.Now()
	r.pulse.fired(now)
	r.call(now)
}
