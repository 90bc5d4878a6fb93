package transport

import (
	"cmp"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// inProcess is one end of a connection that never leaves the process.
type inProcess struct {
	*net.UnixConn
	address ownAddress
}

func (c inProcess) LocalAddr() net.Addr  { return c.address }
func (c inProcess) RemoteAddr() net.Addr { return c.address }

type ownAddress string

func (ownAddress) Network() string  { return "in-process" }
func (a ownAddress) String() string { return string(a) }

// Pair returns the two ends of a connection from a member to itself. It goes through no port and needs
// no TLS, and both ends give the member's address as theirs.
func Pair(address string) (caller, callee net.Conn, err error) {
	descriptors, err := socketPair()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	caller, callerErr := adopt(descriptors[0], ownAddress(address))
	callee, calleeErr := adopt(descriptors[1], ownAddress(address))
	switch {
	case callerErr == nil && calleeErr == nil:
		return caller, callee, nil
	case callerErr == nil:
		_ = caller.Close()
	case calleeErr == nil:
		_ = callee.Close()
	}
	return nil, nil, cmp.Or(callerErr, calleeErr)
}

// socketPair keeps the descriptors from a child process that another goroutine starts meanwhile. If a
// child held one, closing that end would never show at the other.
func socketPair() ([2]int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	descriptors, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(descriptors[0])
		unix.CloseOnExec(descriptors[1])
	}
	return descriptors, err
}

// adopt closes the descriptor, and returns a connection on a copy of it.
func adopt(descriptor int, address ownAddress) (net.Conn, error) {
	file := os.NewFile(uintptr(descriptor), address.Network())
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return inProcess{UnixConn: conn.(*net.UnixConn), address: address}, nil
}

// InProcess reports whether a connection is an end of a Pair.
func InProcess(conn net.Conn) bool {
	_, own := conn.(inProcess)
	return own
}
