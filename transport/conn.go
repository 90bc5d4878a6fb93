// Package transport carries everything over a member's one port: JSON requests, and connections
// that are upgraded from HTTP to binary frames. Both check that they reached whom they meant to.
//
// This package carries no promise: any release may change it.
package transport

import (
	"io"
	"net"
	"sync/atomic"
	"time"
)

const finishTimeout = time.Second

// Conn is an upgraded connection. One goroutine may read it, and any number may write it.
type Conn struct {
	stream net.Conn
	socket net.Conn // the stream, or what lies below its TLS
	in     reader
	out    writer

	route *route                // nil if the other end dialled
	doubt atomic.Pointer[doubt] // the newest

	// Only the reading goroutine uses these.
	reserve  func(bytes int64) error // nil without a budget
	reserved bool                    // the last frame is counted in the budget
}

// newConn takes over stream. Early is what the handshake read beyond its own end.
func newConn(stream net.Conn, early []byte) *Conn {
	if own, ok := stream.(inProcess); ok {
		stream = own.UnixConn // only a bare socket has the fast paths
	}
	socket := belowTLS(stream)
	secure := newSecureStream(stream)
	if secure != nil {
		stream = secure
	}
	c := &Conn{stream: stream, socket: socket}
	c.in.init(quietly(stream), early)
	c.in.secure = secure
	c.out.init(stream, c.socket)
	return c
}

// SetLimit sets the longest payload that Read accepts, 1 MiB by default. A longer frame makes Read
// return fault.TooLarge before anything is allocated for it.
func (c *Conn) SetLimit(payloadBytes int) { c.in.limit.Store(int64(payloadBytes)) }

// Read returns the next frame. The payload points into the connection's buffer, may be modified in
// place, and stays valid until a Read that is made while Buffered is false. A deadline error leaves
// the stream intact, so Read may be called again.
func (c *Conn) Read() (FrameType, []byte, error) {
	if c.reserve != nil && !c.in.buffered() {
		return c.readWithinBudget()
	}
	return c.in.next()
}

// Buffered reports whether a whole frame is waiting, so that the next Read neither blocks nor moves
// earlier payloads.
func (c *Conn) Buffered() bool { return c.in.buffered() }

// Received counts the bytes read so far, so that a slow frame can be told from a silent peer.
func (c *Conn) Received() int64 { return c.in.received.Load() }

// SetReadDeadline bounds present and future Reads. The zero time means no bound.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.stream.SetReadDeadline(t) }

// Close drops whatever is queued and unblocks every call. It may be called more than once.
func (c *Conn) Close() error {
	c.out.abort(net.ErrClosed)
	c.route.removeStream(c)
	c.out.waitIdle()
	return nil
}

// Finish closes gracefully, within about a second: it writes what is queued, half-closes, and
// discards input until the peer closes too. Closing over unread input would send a reset, which can
// overtake a last error frame. Only the reading goroutine may call it.
func (c *Conn) Finish() {
	limit := time.AfterFunc(finishTimeout, func() { _ = c.Close() })
	defer limit.Stop()
	defer c.Close()
	if err := c.out.flushAndSeal(); err != nil {
		return
	}
	half, canHalfClose := c.stream.(interface{ CloseWrite() error })
	if !canHalfClose {
		return
	}
	if err := half.CloseWrite(); err != nil {
		return
	}
	_ = c.stream.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, c.stream)
}

// Raw returns the byte stream, bytes already buffered included, for a protocol with its own
// framing. The Conn's own reads and writes must not be used afterwards. One goroutine may read
// the stream, and one write it.
func (c *Conn) Raw() net.Conn {
	return &rawConn{Conn: c.stream, quiet: quietly(c.stream), framed: c, early: c.in.take()}
}

type rawConn struct {
	net.Conn
	quiet  io.ReadWriter
	framed *Conn
	early  []byte
}

func (c *rawConn) Read(p []byte) (int, error) {
	if len(c.early) == 0 {
		n, err := c.quiet.Read(p)
		c.framed.in.received.Add(int64(n))
		return n, err
	}
	n := copy(p, c.early)
	c.early = c.early[n:]
	return n, nil
}

// Write takes the turn, so that Finish cannot put its farewell in the middle of a TLS record.
func (c *rawConn) Write(p []byte) (n int, err error) {
	err = c.framed.out.inTurn(func() (err error) {
		n, err = c.quiet.Write(p)
		return err
	})
	return n, err
}

// Close skips the TLS farewell, which a frozen peer would hold up for seconds.
func (c *rawConn) Close() error {
	c.framed.route.removeStream(c.framed)
	return c.framed.socket.Close()
}

// Doubt is Conn.Doubt.
func (c *rawConn) Doubt(silentFor time.Duration) { c.framed.Doubt(silentFor) }
