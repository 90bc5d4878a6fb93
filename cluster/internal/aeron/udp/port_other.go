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

// serve passes on what arrives, until the socket is closed.
func (p *port) serve(onDatagram func([]byte, route), afterBatch func()) {
	buffer := make([]byte, longestDatagram)
	for {
		n, from, err := p.conn.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			onDatagram(buffer[:n], route{remote: unmapped(from)})
			afterBatch()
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
