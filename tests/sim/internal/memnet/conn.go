package memnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// conn is one end of a connection. One goroutine at a time may read it.
type conn struct {
	process       *Process
	dialled       bool // as opposed to accepted
	in, out       *pipe
	local, remote *net.TCPAddr

	writeDeadline time.Time // zero for none
}

func (c *conn) lock()   { c.process.network.mu.Lock() }
func (c *conn) unlock() { c.process.network.mu.Unlock() }

func (c *conn) Read(buffer []byte) (int, error) {
	c.lock()
	defer c.unlock()
	for {
		now := time.Now()
		switch {
		case c.in.deaf:
			return 0, opError("read", net.ErrClosed)
		case !now.Before(c.in.readDeadline):
			return 0, opError("read", os.ErrDeadlineExceeded)
		}
		taken, atEnd := c.in.take(buffer, now)
		switch {
		case taken > 0 || len(buffer) == 0:
			return taken, nil
		case atEnd:
			return 0, io.EOF
		case len(c.in.packets) == 0 && c.in.isReset():
			return 0, opError("read", syscall.ECONNRESET)
		}
		c.in.await()
	}
}

func (c *conn) Write(data []byte) (written int, err error) {
	c.lock()
	defer c.unlock()
	for written < len(data) {
		room := bufferSize - c.out.buffered
		switch {
		case c.in.deaf:
			return written, opError("write", net.ErrClosed)
		case !c.writeDeadline.IsZero() && !time.Now().Before(c.writeDeadline):
			return written, opError("write", os.ErrDeadlineExceeded)
		case c.out.ended || c.in.isReset():
			return written, opError("write", syscall.EPIPE)
		case room <= 0:
			c.awaitRoom()
			continue
		}
		part := data[written:min(len(data), written+room)]
		c.out.send(bytes.Clone(part))
		written += len(part)
		if c.out.deaf {
			c.in.sendReset()
		}
	}
	return written, nil
}

// awaitRoom looks again now and then, since a deadline or a reset comes with time and wakes nobody.
func (c *conn) awaitRoom() {
	timer := time.AfterFunc(10*time.Millisecond, func() {
		c.lock()
		defer c.unlock()
		c.out.room.Broadcast()
	})
	defer timer.Stop()
	c.out.room.Wait()
}

// CloseWrite ends the stream to the peer, and leaves the other direction open.
func (c *conn) CloseWrite() error {
	c.lock()
	defer c.unlock()
	c.out.sendEnd()
	return nil
}

func (c *conn) Close() error {
	c.lock()
	defer c.unlock()
	if c.in.deaf {
		return opError("close", net.ErrClosed)
	}
	c.close()
	return nil
}

// close sends a reset if there is unread input. It needs the lock.
func (c *conn) close() {
	if c.in.deaf {
		return
	}
	if c.in.buffered > 0 {
		c.out.sendReset()
	} else {
		c.out.sendEnd()
	}
	c.forget()
}

// vanish needs the lock.
func (c *conn) vanish() {
	for i, sent := range c.out.packets {
		if sent.arrival.Equal(never) {
			c.out.packets = c.out.packets[:i] // nobody is left to send these again
			break
		}
	}
	if c.in.buffered > 0 {
		c.out.sendReset()
	}
	c.out.resetAt = earlier(c.out.resetAt, time.Now().Add(keepAlive))
	c.out.changed()
	c.forget()
}

func (c *conn) forget() {
	c.in.deaf = true
	c.in.changed()
	c.out.room.Broadcast()
	delete(c.process.network.conns, c)
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetWriteDeadline(t) // never fails
	return c.SetReadDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	if t.IsZero() {
		t = never
	}
	c.lock()
	defer c.unlock()
	c.in.readDeadline = t
	c.in.changed()
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.lock()
	defer c.unlock()
	c.writeDeadline = t
	return nil
}

// Conn is a connection that can be half-closed.
type Conn interface {
	net.Conn
	CloseWrite() error
}

// Pair returns the ends of a connection that no fault reaches.
func Pair() (near, far Conn) {
	p := New(0).Start("")
	out, back := newPipe(p.network, Flow{}), newPipe(p.network, Flow{})
	return &conn{process: p, in: back, out: out}, &conn{process: p, in: out, out: back}
}
