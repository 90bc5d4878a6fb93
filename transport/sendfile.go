package transport

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// moreFollows is Linux's MSG_MORE. Without it a frame's header would wake the receiver by itself.
const moreFollows = 0x8000

// SendFile is like Send for a payload of head and then a range of f. It uses sendfile where it can.
// A file that ends within the range fails the connection.
func (c *Conn) SendFile(t FrameType, head []byte, f *os.File, offset, length int64) error {
	if offset < 0 || length < 0 {
		return fault.New(fault.Invalid, "cannot send %d bytes at offset %d of %s", length, offset, f.Name())
	}
	h, err := newHeader(t, int64(len(head))+length)
	if err != nil {
		return err
	}
	return c.out.inTurn(func() error {
		c.out.staged = append(c.out.staged[:0], h[:]...)
		c.out.staged = append(c.out.staged, head...)
		sent, err := c.out.writeFile(c.out.staged, f, offset, length)
		if err == nil && sent < length {
			err = io.ErrUnexpectedEOF
		}
		if err == nil {
			return nil
		}
		err = fmt.Errorf("send %d bytes at offset %d of %s: %w", length, offset, f.Name(), err)
		peerHungUp := errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
		if !peerHungUp {
			c.out.abort(err) // or the peer would wait for the rest of the frame
		}
		return err
	})
}

// writeFile sends front and then a range of f, and returns how much of the range there was. It needs the turn.
func (w *writer) writeFile(front []byte, f *os.File, offset, length int64) (sent int64, err error) {
	if w.secure != nil {
		return w.secure.writeFile(front, f, offset, length)
	}
	if w.raw == nil || runtime.GOOS != "linux" || length == 0 {
		if _, err := w.stream.Write(front); err != nil {
			return 0, err
		}
		return io.Copy(w.stream, io.NewSectionReader(f, offset, length))
	}
	source := int(f.Fd())
	waitErr := w.raw.Write(func(fd uintptr) (done bool) {
		for sent < length {
			var n int
			var errno error
			if len(front) > 0 {
				n, errno = syscall.SendmsgN(int(fd), front, nil, nil, moreFollows)
			} else {
				n, errno = syscall.Sendfile(int(fd), source, &offset, int(min(length-sent, 1<<30)))
			}
			switch {
			case errors.Is(errno, syscall.EINTR):
			case errors.Is(errno, syscall.EAGAIN):
				return false
			case errno != nil || n == 0:
				err = errno
				return true
			case len(front) > 0:
				front = front[n:]
			default:
				sent += int64(n)
			}
		}
		return true
	})
	runtime.KeepAlive(f)
	return sent, errors.Join(err, waitErr)
}
