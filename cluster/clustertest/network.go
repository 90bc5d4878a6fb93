package clustertest

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"github.com/tapedeck/tapedeck/transport"
)

var errKilled = errors.New("the member was killed")

// network is the machine's network as one run of a member sees it. It knows that run's sockets, so
// that it can close them all as the kernel does when a process dies.
type network struct {
	listening     chan struct{} // closed once the member has its port
	noteListening func()

	mu        sync.Mutex
	dead      bool
	listeners []net.Listener
	conns     map[net.Conn]bool
}

func newNetwork() *network {
	n := &network{listening: make(chan struct{}), conns: map[net.Conn]bool{}}
	n.noteListening = sync.OnceFunc(func() { close(n.listening) })
	return n
}

// cut closes every socket, and refuses new ones. A member stops at once when its listener fails.
func (n *network) cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dead = true
	// The port goes first: a peer whose connection breaks dials again, and takes a refusal as proof of death.
	for _, listener := range n.listeners {
		_ = listener.Close()
	}
	for conn := range n.conns {
		_ = conn.Close()
	}
	n.listeners = nil
	clear(n.conns)
}

func (n *network) Listen(address string) (net.Listener, error) {
	port, err := onceReleased(syscall.EADDRINUSE, func() (net.Listener, error) {
		return transport.OS().Listen(address)
	})
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dead {
		return nil, refuse(port)
	}
	n.listeners = append(n.listeners, port)
	n.noteListening()
	return listener{Listener: port, network: n}, nil
}

func (n *network) Dial(ctx context.Context, address string) (net.Conn, error) {
	return n.adopt(transport.OS().Dial(ctx, address))
}

// adopt takes the result of a dial or an accept. Even with an error it waits for a cut that is under
// way, or the member would learn of its end in time to tell its callers.
func (n *network) adopt(made net.Conn, err error) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if n.dead {
		return nil, refuse(made)
	}
	n.conns[made] = true
	return conn{TCPConn: made.(*net.TCPConn), network: n}, nil
}

func refuse(socket io.Closer) error {
	_ = socket.Close()
	return errKilled
}

type listener struct {
	net.Listener
	network *network
}

func (l listener) Accept() (net.Conn, error) { return l.network.adopt(l.Listener.Accept()) }

// conn is a connection that its network forgets once it is closed.
type conn struct {
	*net.TCPConn
	network *network
}

func (c conn) Close() error {
	err := c.TCPConn.Close()
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	delete(c.network.conns, c.TCPConn)
	return err
}
