package udp

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

const (
	socketBuffer    = 4 << 20
	longestDatagram = 64 << 10
)

// SocketConfig says where a socket is bound, and whom it hears.
type SocketConfig struct {
	// Address may have port 0. On Linux it may be a wildcard: replies then leave by the address that was dialled.
	Address netip.AddrPort
	// Allow says whose datagrams are read, and must not block. Nil allows only loopback.
	Allow func(netip.Addr) bool
	// Counters may be nil.
	Counters *Counters
	// Bind is nil for the machine's own network.
	Bind Binder
}

// route is a peer, and the address of ours that it dialled if the socket has several.
type route struct {
	remote netip.AddrPort
	local  netip.Addr
}

// senderKey has no peer for a sender that waits to be asked.
type senderKey struct {
	stream frame.Stream
	peer   netip.AddrPort
}

// Socket is a UDP port, which passes each datagram to the stream that it belongs to.
type Socket struct {
	port     port
	address  netip.AddrPort
	allow    func(netip.Addr) bool
	counters *Counters
	// window is how much may be on its way here without overflowing the kernel's buffer.
	window int
	served chan struct{}

	// Only the reading goroutine uses these. They describe the batch that it is working through.
	now              time.Time
	touched          []*Image
	datagrams, bytes uint64
	traffic          traffic

	mu        sync.Mutex
	closed    bool
	receivers map[catalog.StreamID][]*Receiver
	senders   map[senderKey]*Sender
	dynamic   []*Sender // replaced and never changed, so that it can be read after unlocking
	started   int       // the images that share the window
	scratch   []byte
}

// Listen binds a socket.
func Listen(config SocketConfig) (*Socket, error) {
	s, err := bind(config)
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(s.served)
		s.port.serve(s)
	}()
	return s, nil
}

// bind returns a socket that nothing reads yet.
func bind(config SocketConfig) (*Socket, error) {
	s := &Socket{
		allow:     config.Allow,
		counters:  cmp.Or(config.Counters, new(Counters)),
		served:    make(chan struct{}),
		receivers: map[catalog.StreamID][]*Receiver{},
		senders:   map[senderKey]*Sender{},
		scratch:   make([]byte, 0, 64),
	}
	if s.allow == nil {
		s.allow = netip.Addr.IsLoopback
	}
	address := unmapped(config.Address)
	if config.Bind == nil {
		return s, s.bindOwn(address)
	}
	conn, err := config.Bind(address)
	if err != nil {
		return nil, err
	}
	s.port, s.address, s.window = plainPort{conn}, addressOf(conn), socketBuffer/4
	return s, nil
}

// bindOwn takes a port on the machine's own network.
func (s *Socket) bindOwn(address netip.AddrPort) error {
	network := "udp"
	if address.Addr().Is4() {
		network = "udp4"
	}
	conn, err := net.ListenUDP(network, net.UDPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	s.address = addressOf(conn)
	if s.window, err = growBuffers(conn); err == nil {
		s.port, err = newPort(conn, s.address.Addr())
	}
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	return nil
}

func addressOf(conn Conn) netip.AddrPort { return unmapped(conn.LocalAddr().(*net.UDPAddr).AddrPort()) }

// growBuffers returns the window that fits the buffer which the kernel granted.
func growBuffers(conn *net.UDPConn) (window int, err error) {
	// Linux grants less in silence, and others refuse. Either way a smaller buffer only makes the window smaller.
	_ = conn.SetReadBuffer(socketBuffer)
	_ = conn.SetWriteBuffer(socketBuffer)
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var granted int
	var readErr error
	err = raw.Control(func(fd uintptr) {
		granted, readErr = syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF)
	})
	// The kernel charges its own bookkeeping to the buffer, which for a small datagram is most of the charge.
	return granted / 4, errors.Join(err, readErr)
}

func unmapped(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

// RandomID returns a session id or an initial term id that nobody can guess.
func RandomID() int32 { return int32(random64()) }

func random64() int64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it cannot fail
	return int64(binary.LittleEndian.Uint64(b[:]))
}

// Address returns where the socket is bound.
func (s *Socket) Address() netip.AddrPort { return s.address }

// Close ends the socket's streams with ErrClosed, and tells their peers nothing.
func (s *Socket) Close() error {
	s.mu.Lock()
	wasClosed := s.closed
	s.closed = true
	receivers := slices.Concat(slices.Collect(maps.Values(s.receivers))...)
	senders := slices.Collect(maps.Values(s.senders))
	s.mu.Unlock()
	if wasClosed {
		return nil
	}
	for _, r := range receivers {
		r.Close()
	}
	for _, sender := range senders {
		sender.Close()
	}
	err := s.port.close()
	<-s.served
	return err
}

// send returns how many of the datagrams the kernel had room for.
func (s *Socket) send(to route, datagrams ...[]byte) int {
	sent := s.port.send(to, datagrams)
	bytes := 0
	for _, datagram := range datagrams[:sent] {
		bytes += len(datagram)
	}
	s.counters.DatagramsOut.Add(uint64(sent))
	s.counters.BytesOut.Add(uint64(bytes))
	return sent
}

func (s *Socket) onDatagram(datagram []byte, from route) {
	if s.datagrams == 0 {
		s.now = time.Now()
	}
	s.datagrams++
	s.bytes += uint64(len(datagram))
	if !s.allow(from.remote.Addr()) || from.remote.Port() == 0 {
		s.counters.NotAllowed.Add(1)
		return
	}
	kind, err := frame.Check(datagram)
	if err != nil {
		s.counters.Malformed.Add(1)
		return
	}
	if !s.deliver(kind, datagram, from) {
		s.counters.Unwanted.Add(1)
	}
}

// deliver reports whether some stream here was meant.
func (s *Socket) deliver(kind frame.Type, datagram []byte, from route) bool {
	switch kind {
	case frame.TypeData, frame.TypePad:
		return s.toReceivers(frame.Frame(datagram).Stream(), from, func(r *Receiver) { r.onData(datagram, from) })
	case frame.TypeSetup:
		setup := frame.DecodeSetup(datagram)
		return s.toReceivers(setup.Stream, from, func(r *Receiver) { r.onSetup(setup, from) })
	case frame.TypeStatus:
		status := frame.DecodeStatus(datagram)
		if status.Flags.Has(frame.SendSetup) && status.Stream == (frame.Stream{}) {
			return s.introduceSenders(from)
		}
		return s.toSender(status.Stream, from, func(sender *Sender) { sender.onStatus(status, from, s.now) })
	case frame.TypeNak:
		nak := frame.DecodeNak(datagram)
		return s.toSender(nak.Stream, from, func(sender *Sender) { sender.onNak(nak, from, s.now) })
	case frame.TypeError:
		refusal := frame.DecodeError(datagram)
		return s.toSender(refusal.Stream, from, func(sender *Sender) { sender.onError(refusal, from) })
	case frame.TypeResponseSetup:
		setup := frame.DecodeResponseSetup(datagram)
		return s.toSender(setup.Stream, from, func(sender *Sender) { sender.onResponseSetup(setup) })
	case frame.TypeRTT:
		rtt := frame.DecodeRTT(datagram)
		if !rtt.Flags.Has(frame.WantsEcho) {
			return false
		}
		return s.toSender(rtt.Stream, from, func(sender *Sender) { sender.onRTT(rtt, from) }) ||
			s.toReceivers(rtt.Stream, from, func(r *Receiver) { r.onRTT(rtt, from) })
	}
	return false
}

// toReceivers calls handle under the socket's lock.
func (s *Socket) toReceivers(stream frame.Stream, from route, handle func(*Receiver)) (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.receivers[stream.StreamID] {
		if r.wants(stream.SessionID, from.remote) {
			handle(r)
			found = true
		}
	}
	return found
}

// toSender calls handle under the sender's lock.
func (s *Socket) toSender(stream frame.Stream, from route, handle func(*Sender)) (found bool) {
	s.mu.Lock()
	sender := s.senders[senderKey{stream, from.remote}]
	if sender == nil {
		sender = s.senders[senderKey{stream: stream}]
	}
	s.mu.Unlock()
	if sender == nil {
		return false
	}
	sender.mu.Lock()
	defer sender.mu.Unlock()
	if !sender.ended {
		handle(sender)
	}
	return true
}

// introduceSenders answers a receiver that asks what is sent from here.
func (s *Socket) introduceSenders(to route) (found bool) {
	s.mu.Lock()
	senders := s.dynamic
	s.mu.Unlock()
	for _, sender := range senders {
		sender.introduce(to)
	}
	return len(senders) > 0
}

// afterBatch wakes each image's owner once, however many datagrams the batch brought it.
func (s *Socket) afterBatch() {
	s.counters.DatagramsIn.Add(s.datagrams)
	s.counters.BytesIn.Add(s.bytes)
	s.traffic.add(int(s.bytes))
	s.datagrams, s.bytes = 0, 0
	if len(s.touched) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, image := range s.touched {
		image.afterBatch(s.now)
		s.traffic.limitTo(int(image.window()))
	}
	clear(s.touched)
	s.touched = s.touched[:0]
}
