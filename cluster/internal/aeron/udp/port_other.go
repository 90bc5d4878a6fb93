//go:build !linux

package udp

import (
	"errors"
	"net"
	"net/netip"
)

// port makes one system call for each datagram.
type port struct{ conn *net.UDPConn }

func newPort(conn *net.UDPConn, _ netip.Addr) (*port, error) { return &port{conn}, nil }

func (p *port) close() error { return p.conn.Close() }

// serve passes on what arrives, until the socket is closed.
func (p *port) serve(s *Socket) {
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
func (p *port) send(to route, datagrams [][]byte) int {
	for _, datagram := range datagrams {
		_, _ = p.conn.WriteToUDPAddrPort(datagram, to.remote)
	}
	return len(datagrams)
}
