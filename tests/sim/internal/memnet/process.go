package memnet

import (
	"context"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// keepAlive is how long an idle connection takes to find out that its peer has lost power.
const keepAlive = 15 * time.Second

// Process implements transport.Network for one run of a program on a host.
type Process struct {
	network *Network
	host    Host
	dead    chan struct{}
}

// Start returns a new process on a host.
func (n *Network) Start(host Host) *Process {
	return &Process{network: n, host: host, dead: make(chan struct{})}
}

// Kill closes the process's sockets, as the kernel does when it dies. Its later calls fail.
func (p *Process) Kill() { p.end((*conn).close) }

// Vanish is Kill with no word to the peers, as in a power loss. A peer is reset when it next sends.
func (p *Process) Vanish() { p.end((*conn).vanish) }

func (p *Process) end(drop func(*conn)) {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.isDead() {
		return
	}
	close(p.dead)
	for c := range n.conns {
		if c.process == p {
			drop(c)
		}
	}
	for _, l := range n.listeners {
		if l.process == p {
			l.close()
		}
	}
	for _, s := range n.sockets {
		if s.process == p {
			s.close()
		}
	}
}

func (p *Process) isDead() bool {
	select {
	case <-p.dead:
		return true
	default:
		return false
	}
}

// Listen takes connections at an IP address and port.
func (p *Process) Listen(address string) (net.Listener, error) {
	const backlog = 256
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case p.isDead():
		return nil, opError("listen", net.ErrClosed)
	case n.listeners[address] != nil:
		return nil, opError("listen", syscall.EADDRINUSE)
	}
	l := &listener{process: p, address: net.TCPAddrFromAddrPort(at), waiting: make(chan *conn, backlog)}
	n.listeners[address] = l
	return l, nil
}

type purposeKey struct{}

// WithPurpose returns a context whose dials give their flows a purpose, which faults can go by.
func WithPurpose(ctx context.Context, purpose string) context.Context {
	return context.WithValue(ctx, purposeKey{}, purpose)
}

// Dial connects to an IP address and port. It waits for as long as either direction is held.
func (p *Process) Dial(ctx context.Context, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	if p.lacksDescriptors() {
		return nil, opError("dial", os.NewSyscallError("socket", syscall.EMFILE))
	}
	flow := Flow{From: p.host, To: Host(to.Addr().String()), ToPort: true}
	for _, leg := range []Flow{flow, flow.reverse()} {
		if err := p.travel(ctx, leg); err != nil {
			return nil, opError("dial", err)
		}
	}

	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[address]
	switch {
	case p.isDead():
		return nil, opError("dial", net.ErrClosed)
	case l == nil || len(l.waiting) == cap(l.waiting):
		return nil, opError("dial", os.NewSyscallError("connect", syscall.ECONNREFUSED))
	}
	n.connections++
	flow.connection = n.connections
	flow.Purpose, _ = ctx.Value(purposeKey{}).(string)
	from := &net.TCPAddr{IP: net.ParseIP(string(p.host)), Port: 1024 + n.connections%60000}
	out, back := newPipe(n, flow), newPipe(n, flow.reverse())
	near := &conn{process: p, dialled: true, in: back, out: out, local: from, remote: l.address}
	far := &conn{process: l.process, in: out, out: back, local: l.address, remote: from}
	n.conns[near], n.conns[far] = struct{}{}, struct{}{}
	l.waiting <- far
	return near, nil
}

// travel waits for one packet of a handshake to arrive.
func (p *Process) travel(ctx context.Context, flow Flow) error {
	for {
		p.network.mu.Lock()
		arrival, released := p.network.arrival(flow, handshake), p.network.released
		p.network.mu.Unlock()
		var arrived <-chan time.Time
		if !arrival.Equal(never) {
			arrived, released = time.After(time.Until(arrival)), nil
		}
		select {
		case <-arrived:
			return nil
		case <-released:
		case <-ctx.Done():
			return ctx.Err()
		case <-p.dead:
			return net.ErrClosed
		}
	}
}

func (f Flow) reverse() Flow {
	f.From, f.To, f.ToPort = f.To, f.From, !f.ToPort
	return f
}

func opError(op string, err error) error { return &net.OpError{Op: op, Net: "tcp", Err: err} }

type listener struct {
	process *Process
	address *net.TCPAddr
	waiting chan *conn // closed with the listener
}

func (l *listener) Accept() (net.Conn, error) {
	if l.process.lacksDescriptors() && !l.process.isDead() {
		return nil, opError("accept", os.NewSyscallError("accept4", syscall.EMFILE))
	}
	c, open := <-l.waiting
	if !open {
		return nil, opError("accept", net.ErrClosed)
	}
	return c, nil
}

func (l *listener) Addr() net.Addr { return l.address }

func (l *listener) Close() error {
	l.process.network.mu.Lock()
	defer l.process.network.mu.Unlock()
	l.close()
	return nil
}

// close needs the network's lock.
func (l *listener) close() {
	listeners, address := l.process.network.listeners, l.address.String()
	if listeners[address] != l {
		return
	}
	delete(listeners, address)
	close(l.waiting)
	for c := range l.waiting {
		c.close()
	}
}
