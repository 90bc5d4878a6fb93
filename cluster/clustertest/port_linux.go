package clustertest

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// reservePort finds a free port on loopback, and keeps it until release with a socket that is bound
// but never listens. The kernel then hands the port to nobody else, even while the member is down. The
// member can still listen there, since both sockets allow that, and callers are refused when it does not.
func reservePort() (address string, release func(), err error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", nil, err
	}
	release = func() { _ = unix.Close(socket) }
	port, err := bindShared(socket)
	if err != nil {
		release()
		return "", nil, err
	}
	return fmt.Sprintf("127.0.0.1:%d", port), release, nil
}

func bindShared(socket int) (port int, err error) {
	if err := unix.Bind(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return 0, err
	}
	// Only after the bind, so that the port is not one that another socket has offered to share.
	if err := unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return 0, err
	}
	bound, err := unix.Getsockname(socket)
	if err != nil {
		return 0, err
	}
	return bound.(*unix.SockaddrInet4).Port, nil
}
