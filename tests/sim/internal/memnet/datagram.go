package memnet

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"
)

// mostDatagrams is how many may be on their way to a socket, or wait there. Any more are dropped.
const mostDatagrams = 4096

// Socket is a UDP socket. The faults that would stall a connection's packet lose a datagram, and those that delay it
// reorder datagrams. One goroutine at a time may read it.
type Socket struct {
	process *Process
	address netip.AddrPort
	alarm   *time.Timer // rings when the first datagram arrives

	inbox     []datagram // in order of arrival
	busyUntil time.Time  // when a throttled link will have brought all of them
	closed    chan struct{}
}

type datagram struct {
	packet
	from netip.AddrPort
}

// Bind opens a socket at an IP address and port. For port 0 it takes one at random, as Linux does.
func (p *Process) Bind(address netip.AddrPort) (*Socket, error) {
	if p.lacksDescriptors() {
		return nil, opError("listen", syscall.EMFILE)
	}
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for anyPort := address.Port() == 0; anyPort && (address.Port() == 0 || n.sockets[address] != nil); {
		address = netip.AddrPortFrom(address.Addr(), uint16(32768+n.random.IntN(28000)))
	}
	switch {
	case p.isDead():
		return nil, opError("listen", net.ErrClosed)
	case n.sockets[address] != nil:
		return nil, opError("listen", syscall.EADDRINUSE)
	}
	s := &Socket{process: p, address: address, alarm: time.NewTimer(time.Hour), closed: make(chan struct{})}
	s.alarm.Stop()
	n.sockets[address] = s
	return s, nil
}

// WriteToUDPAddrPort says nothing of a datagram that is lost.
func (s *Socket) WriteToUDPAddrPort(data []byte, to netip.AddrPort) (int, error) {
	n := s.process.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if !s.isOpen() {
		return 0, opError("write", net.ErrClosed)
	}
	receiver := n.sockets[to]
	if receiver == nil || len(receiver.inbox) >= mostDatagrams {
		return len(data), nil
	}
	flow := Flow{From: s.process.host, To: receiver.process.host, Datagram: true}
	if arrival := n.arrival(flow, len(data)); !arrival.Equal(never) {
		receiver.expect(datagram{packet{bytes.Clone(data), arrival}, s.address}, n.perByte(flow))
	}
	return len(data), nil
}

// expect needs the network's lock.
func (s *Socket) expect(d datagram, perByte time.Duration) {
	const longestQueue = 200 * time.Millisecond // a router drops what it would keep for longer
	if perByte > 0 {
		waiting := max(time.Until(s.busyUntil), 0)
		if waiting > longestQueue {
			return
		}
		queued := waiting + time.Duration(len(d.data))*perByte
		s.busyUntil, d.arrival = time.Now().Add(queued), d.arrival.Add(queued)
	}
	at, _ := slices.BinarySearchFunc(s.inbox, d.arrival, func(other datagram, arrival time.Time) int {
		return other.arrival.Compare(arrival)
	})
	s.inbox = slices.Insert(s.inbox, at, d)
	if at == 0 {
		s.alarm.Reset(time.Until(d.arrival))
	}
}

// ReadFromUDPAddrPort waits for a datagram.
func (s *Socket) ReadFromUDPAddrPort(buffer []byte) (int, netip.AddrPort, error) {
	select {
	case <-s.closed:
	case <-s.alarm.C:
	}
	s.process.network.mu.Lock()
	defer s.process.network.mu.Unlock()
	if !s.isOpen() {
		return 0, netip.AddrPort{}, opError("read", net.ErrClosed)
	}
	first := s.inbox[0]
	s.inbox = s.inbox[1:]
	s.alarm.Stop()
	if len(s.inbox) > 0 {
		s.alarm.Reset(time.Until(s.inbox[0].arrival))
	}
	return copy(buffer, first.data), first.from, nil
}

// LocalAddr returns where the socket is bound.
func (s *Socket) LocalAddr() net.Addr { return net.UDPAddrFromAddrPort(s.address) }

// Close frees the port.
func (s *Socket) Close() error {
	s.process.network.mu.Lock()
	defer s.process.network.mu.Unlock()
	s.close()
	return nil
}

// close and isOpen need the network's lock.
func (s *Socket) close() {
	if s.isOpen() {
		delete(s.process.network.sockets, s.address)
		close(s.closed)
	}
}

func (s *Socket) isOpen() bool { return s.process.network.sockets[s.address] == s }
