package udp

import (
	"encoding/binary"
	"errors"
	"math"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// batchPort moves many datagrams in each system call.
type batchPort struct {
	// socket is kept out of Go's poller, which would wake a thread for each datagram that comes or goes, even while
	// no goroutine waits. In its place the poller has bell: an epoll instance that watches the socket unless muted.
	socket, bell *os.File
	raw, rawBell syscall.RawConn
	muted        bool // only the reading goroutine uses it

	v6 bool
	// unsegmented is the smallest size of datagram that the kernel has refused to cut from a larger buffer.
	unsegmented atomic.Int32
}

// newPort takes the socket over from conn, and closes that unless it fails.
func newPort(conn *net.UDPConn, bound netip.Addr) (port, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	p := &batchPort{v6: bound.Is6()}
	var optionErr error
	err = raw.Control(func(fd uintptr) {
		// An older kernel lacks these two, and then moves datagrams one by one.
		_ = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_GRO, 1)
		if unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, 0) == nil {
			p.unsegmented.Store(math.MaxInt32)
		}
		// A stock sender hears only the address that it dialled, so a wildcard socket must learn which that was.
		switch {
		case bound.IsUnspecified() && p.v6:
			optionErr = unix.SetsockoptInt(int(fd), unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1)
		case bound.IsUnspecified():
			optionErr = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_PKTINFO, 1)
		}
	})
	if err := errors.Join(err, optionErr); err != nil {
		return nil, err
	}
	if err := p.adopt(raw); err != nil {
		_ = p.close() // it may have only one of its files
		return nil, err
	}
	_ = conn.Close() // the port has a descriptor of its own
	return p, nil
}

func (p *batchPort) adopt(original syscall.RawConn) error {
	var socket int
	var dupErr error
	err := original.Control(func(fd uintptr) { socket, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		return err
	}
	// Go polls only a file that is non-blocking. No call on the socket blocks, since each says MSG_DONTWAIT.
	if p.socket, p.raw, err = openFile(socket, false); err != nil {
		return err
	}
	bell, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	if p.bell, p.rawBell, err = openFile(bell, true); err != nil {
		return err
	}
	return unix.EpollCtl(bell, unix.EPOLL_CTL_ADD, socket, &unix.EpollEvent{Events: unix.EPOLLIN})
}

// openFile returns the file even with an error, to be closed.
func openFile(fd int, nonblocking bool) (*os.File, syscall.RawConn, error) {
	modeErr := unix.SetNonblock(fd, nonblocking)
	file := os.NewFile(uintptr(fd), "udp")
	raw, err := file.SyscallConn()
	return file, raw, errors.Join(modeErr, err)
}

// muteBell stops datagrams from waking anyone, or undoes that. One that came meanwhile then rings at once.
func (p *batchPort) muteBell(muted bool) {
	if muted == p.muted {
		return
	}
	p.muted = muted
	event := unix.EpollEvent{Events: unix.EPOLLIN}
	if muted {
		event.Events = 0
	}
	// These fail only once the port is closed.
	_ = p.rawBell.Control(func(bell uintptr) {
		_ = p.raw.Control(func(socket uintptr) { _ = unix.EpollCtl(int(bell), unix.EPOLL_CTL_MOD, int(socket), &event) })
	})
}

// close returns once the reading goroutine has let go of the socket.
func (p *batchPort) close() error { return errors.Join(p.bell.Close(), p.socket.Close()) }

// message is the kernel's struct mmsghdr.
type message struct {
	header unix.Msghdr
	length uint32
}

// transfer is recvmmsg or sendmmsg. It never blocks.
func transfer(call, fd uintptr, messages []message) (int, syscall.Errno) {
	for {
		n, _, errno := unix.Syscall6(call, fd, uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)),
			unix.MSG_DONTWAIT, 0, 0)
		switch errno {
		case 0:
			return int(n), 0
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

// socketAddress is a sockaddr_in or a sockaddr_in6.
type socketAddress [unix.SizeofSockaddrInet6]byte

func (a *socketAddress) get() netip.AddrPort {
	port := binary.BigEndian.Uint16(a[2:])
	if binary.NativeEndian.Uint16(a[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(a[4:])), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(a[8:])).Unmap(), port)
}

func (a *socketAddress) set(to netip.AddrPort, v6 bool) (length uint32) {
	*a = socketAddress{}
	binary.BigEndian.PutUint16(a[2:], to.Port())
	if v6 || to.Addr().Is6() {
		binary.NativeEndian.PutUint16(a[:], unix.AF_INET6)
		*(*[16]byte)(a[8:]) = to.Addr().As16()
		return unix.SizeofSockaddrInet6
	}
	binary.NativeEndian.PutUint16(a[:], unix.AF_INET)
	*(*[4]byte)(a[4:]) = to.Addr().As4()
	return unix.SizeofSockaddrInet4
}

// ancillary has room for a segment size and a local address. Its words align it as the kernel's headers need.
type ancillary [10]uint64

func (a *ancillary) bytes() []byte { return (*[unsafe.Sizeof(*a)]byte)(unsafe.Pointer(a))[:] }
