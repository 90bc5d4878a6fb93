// Package aerontest is an Aeron application in Go, for the project's tests outside this folder. It is not part of the
// promised API.
package aerontest

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

// Conn is a socket for a Host, and for cluster.Env.
type Conn = udp.Conn

const (
	dataStream   = 1001
	replayStream = 1002
)

// Host is where an application runs.
type Host struct {
	Address netip.Addr
	// Bind is nil for the machine's own network.
	Bind udp.Binder
}

func (h Host) listen() (*udp.Socket, error) {
	return udp.Listen(udp.SocketConfig{Address: netip.AddrPortFrom(h.Address, 0), Bind: h.Bind})
}

// Publisher is a dynamic MDC channel, on which one session may follow another.
type Publisher struct{ socket *udp.Socket }

// Publisher binds a channel's control address.
func (h Host) Publisher() (*Publisher, error) {
	socket, err := h.listen()
	return &Publisher{socket}, err
}

// Channel is the one to record it with.
func (p *Publisher) Channel(alias string) string {
	return fmt.Sprintf("aeron:udp?control=%v|control-mode=dynamic|gtag=7|alias=%s", p.socket.Address(), alias)
}

// Close ends its sessions too.
func (p *Publisher) Close() { _ = p.socket.Close() } // a datagram has left or is lost

// Stream is one session of a Publisher. As with tagged flow control, it sends no further than its receiver allows.
// It keeps half a term, and all that the receiver has not reported.
type Stream struct {
	sender   *udp.Sender
	geometry frame.Geometry
}

// Begin starts a session at position 0. It waits so long for a receiver that is silent.
func (p *Publisher) Begin(session catalog.SessionID, termLength int32, patience time.Duration) (*Stream, error) {
	geometry := frame.Geometry{TermLength: termLength, MTU: 1408, InitialTermID: udp.RandomID()}
	sender, err := p.socket.Send(udp.SenderConfig{
		Stream: frame.Stream{SessionID: session, StreamID: dataStream}, Geometry: geometry, Mode: udp.Dynamic,
		Linger: patience, Timeout: patience, Queue: int(termLength),
	})
	return &Stream{sender, geometry}, err
}

// MaxMessage is the longest that the term allows.
func (s *Stream) MaxMessage() int { return frame.MaxMessage(s.geometry) }

// Send queues a message, and returns the position after it. It waits while a term is queued.
func (s *Stream) Send(ctx context.Context, message []byte) (catalog.BytePosition, error) {
	err := s.sender.Send(ctx, message)
	return s.sender.Position(), err
}

// Finish ends the session, and returns nil once all was sent and the receiver has left.
func (s *Stream) Finish(ctx context.Context) error { return s.sender.Finish(ctx) }
