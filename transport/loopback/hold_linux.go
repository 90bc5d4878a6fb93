package loopback

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// hold keeps a TCP port with a socket that is bound but never listens. A member can still listen there, since both
// sockets allow that.
func hold(address netip.AddrPort) (release func(), err error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	release = func() { _ = unix.Close(socket) }
	if err := bindShared(socket, address); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func bindShared(socket int, address netip.AddrPort) error {
	if err := unix.Bind(socket, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}); err != nil {
		return err
	}
	// Only after the bind, so that the bind fails on a port that another socket holds in this way.
	return unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
}
