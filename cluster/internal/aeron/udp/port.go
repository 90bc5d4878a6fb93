package udp

import (
	"errors"
	"net"
	"net/netip"
)

// port is how a Socket reaches the network.
type port interface {
	// serve passes on what arrives, until the port is closed.
	serve(*Socket)
	// send returns how many of the datagrams there was room for.
	send(to route, datagrams [][]byte) int
	close() error
}

// Conn is the part of *net.UDPConn that a socket needs.
type Conn interface {
	ReadFromUDPAddrPort(buffer []byte) (int, netip.AddrPort, error)
	WriteToUDPAddrPort(datagram []byte, to netip.AddrPort) (int, error)
	// LocalAddr returns a *net.UDPAddr.
	LocalAddr() net.Addr
	Close() error
}

// Binder binds an address, whose port may be 0, on a network other than the machine's own.
type Binder = func(netip.AddrPort) (Conn, error)

// plainPort makes one call for each datagram.
type plainPort struct{ conn Conn }

func (p plainPort) close() error { return p.conn.Close() }

func (p plainPort) serve(s *Socket) {
	buffer := make([]byte, longestDatagram)
	for {
		n, from, err := p.conn.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			s.onDatagram(buffer[:n], route{remote: unmapped(from)})
			s.afterBatch()
		}
	}
}

// send counts a datagram that the kernel refuses as lost on the way, which the protocol repairs.
func (p plainPort) send(to route, datagrams [][]byte) int {
	for _, datagram := range datagrams {
		_, _ = p.conn.WriteToUDPAddrPort(datagram, to.remote)
	}
	return len(datagrams)
}
