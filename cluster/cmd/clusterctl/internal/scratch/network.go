package scratch

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// Partition cuts one member off from the others. Nothing is refused or reset: connections go
// silent, and carry on where they were if they are still open when it heals.
type Partition struct {
	Member string
	// FromClients cuts it off from clients too.
	FromClients bool
	// OnlyItsPort stalls just what is sent to the member's port. What it sends on those connections still
	// arrives, and the connections that it makes work both ways.
	OnlyItsPort bool
	// FromOutside, in place of the above, cuts the whole cluster off from clients and from other clusters.
	FromOutside bool
}

// Bypass is a client's dialer that reaches these members past their proxies, and so across any partition.
type Bypass []*Member

// Dial implements client.Dialer.
func (b Bypass) Dial(ctx context.Context, address string) (net.Conn, error) {
	if at := slices.IndexFunc(b, func(m *Member) bool { return m.Address == address }); at >= 0 {
		address = b[at].listen
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

const anyClient = ""

// flow is one direction of a connection.
type flow struct {
	caller, callee string
	toCallee       bool
}

func (p *Partition) stalls(f flow) bool {
	if p == nil {
		return false
	}
	if p.FromOutside {
		return f.caller == anyClient
	}
	toItsPort := f.callee == p.Member && f.toCallee
	if p.OnlyItsPort && !toItsPort {
		return false
	}
	crosses := (f.caller == p.Member) != (f.callee == p.Member)
	return crosses && (f.caller != anyClient || p.FromClients)
}

// network is a proxy in front of each member.
type network struct {
	ctx       context.Context
	cancel    context.CancelFunc
	running   sync.WaitGroup
	partition atomic.Pointer[Partition]
	changed   wait.Broadcast
}

func newNetwork() *network {
	ctx, cancel := context.WithCancel(context.Background())
	return &network{ctx: ctx, cancel: cancel}
}

func (n *network) close() {
	n.cancel()
	n.running.Wait()
}

// Cut begins a partition, in place of any other. It needs Config.Proxied.
func (c *Cluster) Cut(partition Partition) { c.network.set(&partition) }

// Heal ends the partition.
func (c *Cluster) Heal() { c.network.set(nil) }

func (n *network) set(partition *Partition) {
	n.partition.Store(partition)
	n.changed.Notify()
}

// own returns a function that closes the socket, which the end of the network does too.
func (n *network) own(socket io.Closer) (release func()) {
	stop := context.AfterFunc(n.ctx, func() { _ = socket.Close() })
	return func() {
		stop()
		_ = socket.Close()
	}
}

func (n *network) serve(callee, address, backend string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	n.running.Go(func() {
		defer n.own(listener)()
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			n.running.Go(func() { n.relay(conn, callee, backend) })
		}
	})
	return nil
}

var memberAgent = regexp.MustCompile(`^tapedeck/\S+ \((.+)\)$`)

func (n *network) relay(conn net.Conn, callee, backend string) {
	defer n.own(conn)()
	var head bytes.Buffer
	request, err := http.ReadRequest(bufio.NewReader(io.TeeReader(conn, &head)))
	if err != nil {
		return
	}
	caller := anyClient
	if agent := memberAgent.FindStringSubmatch(request.UserAgent()); agent != nil {
		caller = agent[1]
	}
	in, out := flow{caller, callee, true}, flow{caller, callee, false}
	if !n.awaitPassage(in) {
		return
	}
	member, err := net.Dial("tcp", backend)
	if err != nil {
		return
	}
	defer n.own(member)()
	var requests sync.WaitGroup
	requests.Go(func() { n.forward(in, member, io.MultiReader(&head, conn)) })
	n.forward(out, conn, member)
	requests.Wait()
}

// awaitPassage returns once no partition stalls the flow. It reports false if the network has ended.
func (n *network) awaitPassage(f flow) bool {
	return n.changed.Await(n.ctx, func() bool { return !n.partition.Load().stalls(f) }) == nil
}

// forward copies one direction. The end of the stream is held up like its bytes.
func (n *network) forward(f flow, to io.WriteCloser, from io.Reader) {
	defer to.Close()
	for chunk := make([]byte, 32<<10); ; {
		size, err := from.Read(chunk)
		if !n.awaitPassage(f) || err != nil {
			return
		}
		if _, err := to.Write(chunk[:size]); err != nil {
			return
		}
	}
}
