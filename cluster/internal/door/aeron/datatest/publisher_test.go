package datatest

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sort"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
)

const streamID = 1001

// small makes the half term that a publisher may be ahead only a few messages. Its term ids wrap.
var small = frame.Geometry{TermLength: 64 << 10, MTU: 1408, InitialTermID: math.MaxInt32 - 2}

// publisher keeps only what a stock one does, so that a member which lets it get too far ahead loses data. It also
// shows the test what its receivers have told it.
type publisher struct {
	t        *testing.T
	conn     *net.UDPConn
	stream   frame.Stream
	geometry frame.Geometry
	dynamic  bool
	random   *rand.Rand

	mu           sync.Mutex
	frames       []frame.Frame
	messages     [][]byte
	end          frame.Position // of the frames
	sent, limit  frame.Position
	destinations map[netip.AddrPort]time.Time // when each was last heard
	connected    bool
	ended, muted bool
	told         told
}

// told is what a publisher has heard.
type told struct {
	position  frame.Position // the highest in any status message
	leftAt    frame.Position // the position in a "leaving" one, or -1
	receivers map[int64]bool
	refusal   string
	// setupsAsked counts requests for this session's SETUP. Each makes a stock publisher wait for a new receiver.
	setupsAsked int
}

// publish starts a dynamic MDC publisher, or a unicast one if it is given an endpoint.
func publish(t *testing.T, g frame.Geometry, session catalog.SessionID, endpoint ...netip.AddrPort) *publisher {
	t.Helper()
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(localhost, 0)))
	must(t, err)
	p := &publisher{
		t: t, conn: conn, stream: frame.Stream{SessionID: session, StreamID: streamID}, geometry: g,
		dynamic: len(endpoint) == 0, random: rand.New(rand.NewPCG(1, uint64(session))),
		destinations: map[netip.AddrPort]time.Time{}, told: told{leftAt: -1, receivers: map[int64]bool{}},
	}
	for _, to := range endpoint {
		p.destinations[to] = time.Time{}
	}
	var serving sync.WaitGroup
	serving.Go(p.serve)
	t.Cleanup(func() {
		_ = conn.Close()
		serving.Wait()
	})
	return p
}

// channel is the one to record a dynamic publisher with.
func (p *publisher) channel() string {
	return fmt.Sprintf("aeron:udp?control-mode=dynamic|control=%v", p.conn.LocalAddr())
}

// do runs a step under the lock, and then sends what may go.
func (p *publisher) do(step func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	step()
	p.sent = p.sendRange(p.sent, p.limit)
}

func (p *publisher) heard() (so told) {
	p.do(func() {
		so = p.told
		so.receivers = maps.Clone(so.receivers)
	})
	return so
}

// offer adds messages, a few of them fragmented, and returns the position after them.
func (p *publisher) offer(count int) (end frame.Position) {
	for range count {
		size := p.random.IntN(300)
		if p.random.IntN(20) == 0 {
			size = p.random.IntN(8 << 10)
		}
		end = p.offerOne(size)
	}
	return end
}

func (p *publisher) offerOne(size int) (end frame.Position) {
	message := make([]byte, size)
	for i := range message {
		message[i] = byte(p.random.Uint32())
	}
	p.do(func() {
		var run []byte
		run, end = layout.AppendFrames(nil, p.geometry, p.end, message)
		p.add(run)
		p.messages = append(p.messages, message)
	})
	return end
}

// pad adds padding, as a publisher does that gives up space which it has claimed.
func (p *publisher) pad(length int32) (end frame.Position) {
	p.do(func() {
		p.add(frame.Header{Length: length, Flags: frame.Whole, Type: frame.TypePad}.Append(nil))
		end = p.end
	})
	return end
}

func (p *publisher) add(run []byte) {
	for f := range frame.All(run) {
		termID, termOffset := frame.TermOf(p.geometry, p.end)
		f.Stamp(p.stream, termID, termOffset)
		p.frames = append(p.frames, f)
		p.end += f.Span()
	}
}

// runAway moves to the end of what was offered, as if a faster subscriber had taken it all.
func (p *publisher) runAway() { p.do(func() { p.sent, p.limit = p.end, p.end }) }

func (p *publisher) close() { p.do(func() { p.ended = true }) }

// mute makes the publisher send nothing, as if it had died.
func (p *publisher) mute() { p.do(func() { p.muted = true }) }

func (p *publisher) unmute() { p.do(func() { p.muted = false }) }

func (p *publisher) awaitTold(position frame.Position) {
	p.t.Helper()
	await(p.t, fmt.Sprintf("a status message at %d", position), func() bool { return p.heard().position >= position })
}

// between returns the DATA frames of a range.
func (p *publisher) between(from, to frame.Position) (found []frame.Frame) {
	p.do(func() {
		found = slices.DeleteFunc(slices.Clone(p.frames[p.indexOf(from):p.indexOf(to)]), frame.Frame.IsPad)
	})
	return found
}

func (p *publisher) indexOf(position frame.Position) int {
	return sort.Search(len(p.frames), func(i int) bool { return p.frames[i].Position(p.geometry) >= position })
}

func (p *publisher) serve() {
	const beat = 20 * time.Millisecond
	buffer := make([]byte, 2048)
	for nextBeat := time.Now(); ; {
		if p.conn.SetReadDeadline(nextBeat) != nil {
			return
		}
		if n, from, err := p.conn.ReadFromUDPAddrPort(buffer); err == nil {
			p.do(func() { p.handle(buffer[:n], from) })
		}
		if time.Now().After(nextBeat) {
			nextBeat = time.Now().Add(beat)
			p.do(p.beat)
		}
	}
}

func (p *publisher) beat() {
	if !p.connected {
		p.sendSetup()
		return
	}
	heartbeat := frame.Header{Flags: frame.Whole, Type: frame.TypeData, Stream: p.stream}
	heartbeat.TermID, heartbeat.TermOffset = frame.TermOf(p.geometry, p.sent)
	if p.ended && p.sent == p.end {
		heartbeat.Flags |= frame.EndOfStream
	}
	p.send(heartbeat.Append(nil))
}

func (p *publisher) handle(datagram []byte, from netip.AddrPort) {
	if _, isDialled := p.destinations[from]; !p.dynamic && !isDialled {
		return // a stock unicast publisher's socket is connected
	}
	halfTerm := frame.Position(p.geometry.TermLength / 2)
	switch kind, _ := frame.Check(datagram); kind {
	case frame.TypeStatus:
		status := frame.DecodeStatus(datagram)
		position := frame.PositionOf(p.geometry, status.TermID, status.TermOffset)
		if p.dynamic {
			p.destinations[from] = time.Now()
		}
		if status.Flags.Has(frame.SendSetup) {
			if status.Stream == p.stream {
				p.told.setupsAsked++
			}
			p.sendSetup()
		} else if position >= p.sent-halfTerm {
			p.onStatus(status, position)
		}
	case frame.TypeNak:
		nak := frame.DecodeNak(datagram)
		position := frame.PositionOf(p.geometry, nak.TermID, nak.TermOffset)
		if position >= p.sent-halfTerm-halfTerm/4 {
			p.sendRange(position, min(position+frame.Position(nak.Length), p.sent))
		}
	case frame.TypeError:
		p.told.refusal = string(frame.DecodeError(datagram).Text)
	default:
		p.t.Errorf("the publisher got the datagram %x", datagram)
	}
}

func (p *publisher) onStatus(status frame.Status, position frame.Position) {
	if most := p.geometry.TermLength/2 - p.geometry.TermLength/8; status.Window > most {
		p.t.Errorf("a window of %d bytes lets the publisher get too far from the commit", status.Window)
	}
	p.connected = true
	p.limit = max(p.limit, position+frame.Position(status.Window))
	p.told.position = max(p.told.position, position)
	p.told.receivers[status.ReceiverID] = true
	if status.Flags.Has(frame.Leaving) {
		p.told.leftAt = position
	}
}

func (p *publisher) sendSetup() {
	if p.ended && p.sent == p.end {
		return
	}
	setup := frame.Setup{Stream: p.stream, Geometry: p.geometry}
	setup.TermID, setup.TermOffset = frame.TermOf(p.geometry, p.sent)
	p.send(setup.Append(nil))
}

// sendRange returns how far it got. Of a PAD only the header counts against the limit.
func (p *publisher) sendRange(from, limit frame.Position) frame.Position {
	for _, f := range p.frames[p.indexOf(from):] {
		if from+frame.Position(len(f)) > limit {
			break
		}
		p.send(f)
		from += f.Span()
	}
	return from
}

func (p *publisher) send(datagram []byte) {
	for to, heard := range p.destinations {
		// A port that a member has given up may soon be somebody else's.
		if p.dynamic && time.Since(heard) > time.Second {
			delete(p.destinations, to)
		} else if !p.muted {
			_, _ = p.conn.WriteToUDPAddrPort(datagram, to) // a loss is repaired
		}
	}
}
