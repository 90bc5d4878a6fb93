package udp

import (
	"context"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

const (
	defaultWindow = 2 << 20
	// fairWindow is a stock receiver's, and the least that an image gets however many share its socket.
	fairWindow = 128 << 10

	// afterLeaving is how long the last datagrams of a stream are still known for what they are.
	afterLeaving = time.Second
	// keepBuffers is how long an image with no data holds on to its memory.
	keepBuffers = 2 * time.Second
)

type imageState int

const (
	offered imageState = iota // it keeps what comes, and sends nothing
	started
	refused // it keeps nothing, and ends once its sender is silent
	left    // it repeats that it has left, for a moment
	closed
)

// Image is one session as it arrives. One goroutine at a time may read it. The socket's lock guards it.
type Image struct {
	receiver      *Receiver
	socket        *Socket
	stream        frame.Stream
	geometry      frame.Geometry
	joined        frame.Position
	wantsResponse bool
	// maxWindow is the most that may be sent beyond what was read, and maxUncommitted beyond the commit.
	maxWindow, maxUncommitted frame.Position
	ready                     chan struct{}
	onTick                    func()

	state  imageState
	source route
	frames reorder
	// committed <= frames.taken() <= frames.received() <= highest, which is how far the sender is known to be.
	committed, highest frame.Position
	// ended is set once highest is the final position.
	ended bool
	// failure is what Poll returns once the frames have run out.
	failure error

	granted    frame.Position // the limit in the last status message
	lastStatus time.Time
	// unanswered is set if the sender has been heard since the last status message. Without that none is sent,
	// so that a forged datagram cannot draw a stream of them to an address.
	unanswered bool
	// seeking is set while a resumed image has not heard from its sender.
	seeking  bool
	touched  bool // by the present batch
	refusal  []byte
	response *Sender

	pulse   pulse
	silence time.Duration // since the sender was heard, or since leaving
	// reported is how much of that silence has been announced, and silent is set while ErrSilent is due.
	reported time.Duration
	silent   bool
	idle     time.Duration // since frames.received() moved
	repair   repair
}

func newImage(r *Receiver, stream frame.Stream, g frame.Geometry, at frame.Position, from route) *Image {
	// A stock sender ignores a status message that is over half a term behind it, and a PAD can carry it past its
	// limit by almost the longest message.
	maxUncommitted := int(g.TermLength)/2 - frame.FramedLength(g, frame.MaxMessage(g))
	window := min(max(r.config.Window, 2*int(g.MTU)), maxUncommitted)
	m := &Image{
		receiver:       r,
		socket:         r.socket,
		stream:         stream,
		geometry:       g,
		joined:         at,
		maxWindow:      frame.Position(window),
		maxUncommitted: frame.Position(maxUncommitted),
		ready:          make(chan struct{}, 1),
		source:         from,
		// A sender that keeps a faster receiver's pace runs past the window, so there is room for more.
		frames:    newReorder(at, 2*window),
		committed: at,
		highest:   at,
	}
	m.onTick = m.tick
	return m
}

func (m *Image) Stream() frame.Stream     { return m.stream }
func (m *Image) Geometry() frame.Geometry { return m.geometry }

// JoinPosition returns where the image begins.
func (m *Image) JoinPosition() frame.Position { return m.joined }

// WantsResponse reports whether the sender waits for AnnounceResponse.
func (m *Image) WantsResponse() bool { return m.wantsResponse }

// Source returns the sender's address. It is zero while a resumed image has yet to learn it.
func (m *Image) Source() netip.AddrPort {
	m.socket.mu.Lock()
	defer m.socket.mu.Unlock()
	return m.source.remote
}

// Missing returns how far nothing is missing, and how far the sender is known to be.
func (m *Image) Missing() (from, to frame.Position) {
	m.socket.mu.Lock()
	defer m.socket.mu.Unlock()
	return m.frames.received(), m.highest
}

// Seeking reports whether the image was resumed, and has not heard from its sender since.
func (m *Image) Seeking() bool {
	m.socket.mu.Lock()
	defer m.socket.mu.Unlock()
	return m.seeking
}

// Start answers the sender, which then begins to send.
func (m *Image) Start() {
	m.socket.mu.Lock()
	defer m.socket.mu.Unlock()
	if m.state == offered {
		now := time.Now()
		m.enter(started)
		m.sendStatus(now, 0)
		m.askForNewGaps(now)
	}
}

func (m *Image) resume(now time.Time) {
	m.enter(started)
	m.seeking = true
	m.sendStatus(now, 0)
	// The sender is probably ahead, and would not say so before its next heartbeat.
	m.sendNak(m.joined, m.joined+m.window())
}

// Refuse closes the image, and ignores its session for as long as that is heard. If there is a reason, a stock
// publisher passes it to its application.
func (m *Image) Refuse(reason string) {
	m.socket.mu.Lock()
	defer m.socket.mu.Unlock()
	if m.isOpen() {
		m.enter(refused)
		m.refusal = []byte(reason)
		m.sendRefusal()
	}
}

// Leave closes the image, and tells the sender that it need keep nothing for this receiver.
func (m *Image) Leave() {
	m.socket.mu.Lock()
	defer m.socket.mu.Unlock()
	if m.state == started {
		m.sendStatus(time.Now(), frame.Leaving)
	}
	if m.isOpen() {
		m.enter(left)
		m.silence = 0
	}
}

// Close tells the sender nothing, so that it waits for whoever resumes. If the session goes on, it is offered anew.
// After Leave or Refuse it does nothing.
func (m *Image) Close() {
	m.socket.mu.Lock()
	defer m.socket.mu.Unlock()
	if m.isOpen() {
		m.close()
	}
}

func (m *Image) close() {
	m.enter(closed)
	m.pulse.stop()
	r := m.receiver
	delete(r.images, m.stream.SessionID)
	r.waiting = slices.DeleteFunc(r.waiting, func(other *Image) bool { return other == m })
}

func (m *Image) isOpen() bool { return m.state <= started }

func (m *Image) enter(state imageState) {
	if m.state == started {
		m.socket.started--
	}
	if state == started {
		m.socket.started++
	}
	if m.state < left && state >= left {
		m.receiver.open--
	}
	m.state = state
	if !m.isOpen() {
		m.frames = newReorder(m.frames.received(), 0)
		m.failure = ErrClosed
		signal(m.ready)
	}
}

// Ready has a value when Poll may have something to return. Then Poll until it returns no frames.
func (m *Image) Ready() <-chan struct{} { return m.ready }

// Poll returns the frames that have come in order since the last call, which may be none. They are valid until the
// next call.
//
// An error comes only after all of those: io.EOF at the stream's end, ErrRevoked, a *GapError or ErrClosed, which
// are final, or ErrSilent, which comes again after each further silence.
func (m *Image) Poll() (Run, error) {
	m.socket.mu.Lock()
	defer m.socket.mu.Unlock()
	run := m.frames.take()
	switch {
	case len(run.Frames) > 0:
		if !m.receiver.config.ManualCommit {
			m.committed = run.End
		}
		m.grantMore()
		return run, nil
	case m.failure != nil:
		return run, m.failure
	case m.ended && run.End >= m.highest:
		return run, io.EOF
	case m.silent:
		m.silent = false
		return run, ErrSilent
	}
	return run, nil
}

// Read is Poll, but waits for frames or an error.
func (m *Image) Read(ctx context.Context) (Run, error) {
	for {
		if run, err := m.Poll(); len(run.Frames) > 0 || err != nil {
			return run, err
		}
		select {
		case <-m.ready:
		case <-ctx.Done():
			return Run{}, context.Cause(ctx)
		}
	}
}

// Commit says that what was read below a position will never be needed from the sender again.
func (m *Image) Commit(position frame.Position) {
	m.socket.mu.Lock()
	defer m.socket.mu.Unlock()
	m.committed = max(m.committed, min(position, m.frames.taken()))
	m.grantMore()
}

// AnnounceResponse tells this image's sender the session id of its responses, until those connect or end.
func (m *Image) AnnounceResponse(response *Sender) {
	m.socket.mu.Lock()
	defer m.socket.mu.Unlock()
	m.response = response
	m.announce()
}

func (m *Image) announce() {
	if m.response == nil || !m.isOpen() {
		return
	}
	if isClosed(m.response.connected) || isClosed(m.response.done) {
		m.response = nil
		return
	}
	setup := frame.ResponseSetup{Stream: m.stream, Response: m.response.Stream().SessionID}
	m.send(setup.Append(m.socket.scratch))
}

// isFrom ties the image to the first source that it hears.
func (m *Image) isFrom(from route) bool {
	if m.source.remote.IsValid() && m.source.remote != from.remote {
		m.socket.counters.WrongSource.Add(1)
		return false
	}
	m.source = from
	return true
}

func (m *Image) heard() {
	m.unanswered, m.seeking = true, false
	m.silence, m.reported, m.silent = 0, 0, false
	if !m.touched {
		m.touched = true
		m.socket.touched = append(m.socket.touched, m)
	}
}

func (m *Image) onData(datagram []byte, from route) {
	if !m.isFrom(from) {
		return
	}
	start, end, fits := frame.Extent(m.geometry, datagram)
	if !fits || m.ended && end > m.highest {
		m.socket.counters.Malformed.Add(1)
		return
	}
	first := frame.Frame(datagram)
	isFinal := first.IsHeartbeat() && first.Flags().Has(frame.EndOfStream)
	if m.state == left {
		if isFinal {
			m.sendStatus(m.socket.now, frame.Leaving)
		}
		return
	}
	m.heard()
	if m.failure != nil {
		return
	}
	m.highest = max(m.highest, end)
	before := m.frames.received()
	switch {
	case isFinal && first.Flags().Has(frame.Revoked):
		m.failure = ErrRevoked
	case isFinal:
		m.ended = true
	case first.IsHeartbeat():
	case !m.frames.insert(Run{start, end, datagram}):
		m.socket.counters.OverLimit.Add(1)
	case m.frames.received() > before:
		m.idle, m.repair.ignored = 0, 0
	}
}

// givesWayTo reports whether a SETUP begins a new stream under the session id of one that is over.
func (m *Image) givesWayTo(setup frame.Setup, from route) bool {
	sameSender := from.remote == m.source.remote && setup.Geometry == m.geometry
	switch m.state {
	case refused:
		return !sameSender
	case left:
		return !sameSender || setup.Position() >= m.frames.received()
	}
	return false
}

func (m *Image) onSetup(setup frame.Setup, from route) {
	if setup.Geometry != m.geometry || m.ended || m.state == left {
		m.socket.counters.Unwanted.Add(1)
		return
	}
	if !m.isFrom(from) {
		return
	}
	m.heard()
	m.highest = max(m.highest, setup.Position())
	if m.state == started {
		m.sendStatus(m.socket.now, 0)
	}
}

func (m *Image) afterBatch(now time.Time) {
	m.touched = false
	if m.frames.received() > m.frames.taken() || m.ended || m.failure != nil {
		signal(m.ready)
	}
	if m.state != started {
		return
	}
	// A resumed image that did not know its sender has granted it nothing yet.
	if m.lastStatus.IsZero() {
		m.sendStatus(now, 0)
	}
	m.askForNewGaps(now)
}

func (m *Image) tick() {
	m.socket.mu.Lock()
	defer m.socket.mu.Unlock()
	if m.state == closed {
		return
	}
	now := time.Now()
	elapsed := m.pulse.fired(now)
	m.silence += elapsed
	m.idle += elapsed
	silentTooLong := m.silence-m.reported >= m.receiver.config.Silence
	if m.state == left && m.silence >= afterLeaving || m.state == refused && silentTooLong {
		m.close()
		return
	}
	if silentTooLong {
		m.reported, m.silent = m.silence, true
		signal(m.ready)
	}
	if m.idle >= keepBuffers {
		m.frames.shrink()
	}
	switch m.state {
	case refused:
		if m.unanswered {
			m.sendRefusal()
		}
	case started:
		m.keepAlive(now)
		m.askAgain(now, elapsed)
	}
	m.pulse.within(now, beat, m.onTick)
}

func (m *Image) keepAlive(now time.Time) {
	// A dynamic sender falls silent towards a receiver that it has not heard, so that one must speak first.
	// Any other is sought only for a while, since its address may be somebody else's by now.
	isSought := m.seeking && m.silence < m.receiver.config.Silence
	wanted := m.unanswered || isSought || m.receiver.config.Control.IsValid()
	if wanted && now.Sub(m.lastStatus) >= beat*9/10 {
		m.sendStatus(now, 0)
	}
	if wanted {
		m.announce()
	}
}

// window is this image's share of the socket's buffer.
func (m *Image) window() frame.Position {
	share := max(m.socket.window/max(m.socket.started, 1), fairWindow)
	return min(m.maxWindow, frame.Position(share))
}

// limit is how far the sender may go. It follows the reading, since a message that is longer than the window can be
// committed only once all of it has come.
func (m *Image) limit() frame.Position {
	return min(m.committed+m.maxUncommitted, m.frames.taken()+m.window())
}

// grantMore sends a status message if the limit has grown enough to be worth one, or if the sender is held up.
func (m *Image) grantMore() {
	if m.state != started {
		return
	}
	growth := m.limit() - m.granted
	heldUp := m.granted-m.highest < frame.Position(m.geometry.MTU)
	if growth >= m.window()/4 || growth > 0 && heldUp {
		m.sendStatus(time.Now(), 0)
	}
	if m.frames.received() < m.highest {
		m.askForNewGaps(time.Now())
	}
}

func (m *Image) sendStatus(now time.Time, flags frame.Flags) {
	if !m.source.remote.IsValid() {
		return
	}
	m.granted, m.lastStatus, m.unanswered = m.limit(), now, false
	status := frame.Status{Flags: flags, Stream: m.stream, Window: int32(m.granted - m.committed)}
	status.TermID, status.TermOffset = frame.TermOf(m.geometry, m.committed)
	m.receiver.sendStatus(status, m.source)
}

func (m *Image) sendRefusal() {
	m.unanswered = false
	if len(m.refusal) == 0 {
		return
	}
	config := m.receiver.config
	refusal := frame.Error{Stream: m.stream, ReceiverID: config.ReceiverID, Code: frame.CodeRejected, Text: m.refusal}
	if config.GroupTag != nil {
		refusal.HasGroupTag, refusal.GroupTag = true, *config.GroupTag
	}
	m.send(refusal.Append(m.socket.scratch))
}

func (m *Image) send(datagram []byte) {
	if m.source.remote.IsValid() {
		m.socket.send(m.source, datagram)
	}
}
