package transport

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// bareSocket is nil if the stream has TLS, or is no socket.
func bareSocket(stream io.Reader) (socket syscall.RawConn) {
	switch bare := stream.(type) {
	case *net.TCPConn:
		socket, _ = bare.SyscallConn()
	case *net.UnixConn:
		socket, _ = bare.SyscallConn()
	}
	return socket
}

// quietly returns a stream whose reads and writes are not announced to the scheduler. On a socket
// they cannot block, and announcing one wakes the runtime's monitor thread, which costs more than
// the call. One goroutine may read it, and one write it.
func quietly(stream io.ReadWriter) io.ReadWriter {
	socket := bareSocket(stream)
	if socket == nil {
		return stream
	}
	return &quietSocket{
		read:  newSocketCall("read", syscall.SYS_READ, socket.Read),
		write: newSocketCall("write", syscall.SYS_WRITE, socket.Write),
	}
}

type quietSocket struct{ read, write *socketCall }

func (s *quietSocket) Read(p []byte) (int, error) {
	n, err := s.read.on(p)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (s *quietSocket) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = s.write.on(p[written:])
		written += n
	}
	return written, err
}

// socketCall is one direction of a socket.
type socketCall struct {
	name      string
	trap      uintptr
	whenReady func(func(fd uintptr) (done bool)) error
	attempt   func(fd uintptr) (done bool) // c.try, bound once so that a call allocates nothing

	buffer []byte
	count  uintptr
	errno  syscall.Errno
}

func newSocketCall(name string, trap uintptr, whenReady func(func(uintptr) bool) error) *socketCall {
	c := &socketCall{name: name, trap: trap, whenReady: whenReady}
	c.attempt = c.try
	return c
}

// try makes the system call, and reports false if the socket was not ready.
func (c *socketCall) try(fd uintptr) (done bool) {
	data := unsafe.Pointer(unsafe.SliceData(c.buffer))
	for {
		c.count, _, c.errno = syscall.RawSyscall(c.trap, fd, uintptr(data), uintptr(len(c.buffer)))
		if c.errno != syscall.EINTR {
			return c.errno != syscall.EAGAIN
		}
	}
}

// on reads into buffer or writes from it, once the socket is ready.
func (c *socketCall) on(buffer []byte) (int, error) {
	c.buffer = buffer
	err := c.whenReady(c.attempt)
	c.buffer = nil
	switch {
	case err != nil:
		return 0, err
	case c.errno != 0:
		return 0, &net.OpError{Op: c.name, Err: os.NewSyscallError(c.name, c.errno)}
	}
	return int(c.count), nil
}
