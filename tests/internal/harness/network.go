package harness

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Clients stands in a Flow for every caller that is no member.
const Clients = ""

// Flow is one direction of one connection, whichever end dialled it.
type Flow struct {
	From, To string // members' names, or Clients
	Path     string // of the connection's first request
	Port     string // the member at whose port the connection was made

	serial int64 // counts the connections in the order of their making
}

// Hold stalls the matching flows until release or Heal is called. As in a real partition, nothing
// is refused or closed, and what was sent meanwhile arrives afterwards if the sender still waits.
func (c *Cluster) Hold(match func(Flow) bool) (release func()) { return c.impose(&rule{match: match}) }

// Drop discards the bytes of the matching flows. A connection that lost any closes on release.
func (c *Cluster) Drop(match func(Flow) bool) (release func()) {
	return c.impose(&rule{match: match, drop: true})
}

// Isolate cuts the members off from all the others, both ways. Clients still reach everyone.
func (c *Cluster) Isolate(members ...*Member) (release func()) {
	inside := func(name string) bool {
		return slices.ContainsFunc(members, func(m *Member) bool { return m.Name == name })
	}
	return c.Hold(func(f Flow) bool { return f.From != Clients && f.To != Clients && inside(f.From) != inside(f.To) })
}

// Cut parts two members, both ways.
func (c *Cluster) Cut(a, b *Member) (release func()) { return c.Hold(between(a.Name, b.Name)) }

// CutOneWay stalls what one member sends to another, requests and replies alike.
func (c *Cluster) CutOneWay(from, to *Member) (release func()) {
	return c.Hold(func(f Flow) bool { return f.From == from.Name && f.To == to.Name })
}

// CutClients parts a member from all clients.
func (c *Cluster) CutClients(m *Member) (release func()) { return c.Hold(between(m.Name, Clients)) }

// DropReplies lets clients' requests reach a member, and discards its answers.
func (c *Cluster) DropReplies(m *Member) (release func()) {
	return c.Drop(func(f Flow) bool { return f.From == m.Name && f.To == Clients })
}

// NameSource has the proxies take the connections that come from an IP address for a member's.
func (c *Cluster) NameSource(host, member string) { c.network.sources.Store(host, member) }

// Heal ends every network fault.
func (c *Cluster) Heal() { c.network.change(func() { c.network.rules = nil }) }

func between(a, b string) func(Flow) bool {
	return func(f Flow) bool { return f.From == a && f.To == b || f.From == b && f.To == a }
}

func (c *Cluster) impose(r *rule) (release func()) {
	if !c.options.Proxied {
		c.t.Fatal("network faults need Options.Proxied")
	}
	n := c.network
	n.change(func() { n.rules = append(n.rules, r) })
	return func() {
		n.change(func() { n.rules = slices.DeleteFunc(n.rules, func(other *rule) bool { return other == r }) })
	}
}

type rule struct {
	match func(Flow) bool
	drop  bool
	// above, if set, lets a held flow run until it has a piece of more bytes than this.
	above int
	// delay, if set, makes the rule slow a flow down, and not stop it. It is asked, with the network
	// locked, how long a piece of so many bytes must wait. The connection's making has none.
	delay func(size int) time.Duration
}

// network is the proxies of one cluster, and the faults that they impose.
type network struct {
	running     sync.WaitGroup
	connections atomic.Int64 // how many there have been
	sources     sync.Map     // callers' names by their IP address

	mu      sync.Mutex
	changed *sync.Cond
	rules   []*rule
	sockets map[io.Closer]bool // nil once closed
	gapped  map[net.Conn]Flow  // those that lost bytes
}

func newNetwork() *network {
	n := &network{sockets: map[io.Closer]bool{}, gapped: map[net.Conn]Flow{}}
	n.changed = sync.NewCond(&n.mu)
	return n
}

func (n *network) change(apply func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	apply()
	for conn, flow := range n.gapped {
		if !n.drops(flow) {
			_ = conn.Close()
			delete(n.gapped, conn)
		}
	}
	n.changed.Broadcast()
}

func (n *network) drops(flow Flow) bool {
	return slices.ContainsFunc(n.rules, func(r *rule) bool { return r.drop && r.match(flow) })
}

func (n *network) holds(flow Flow, size int) bool {
	return slices.ContainsFunc(n.rules, func(r *rule) bool {
		tooLarge := r.above == 0 || size > r.above
		return !r.drop && r.delay == nil && tooLarge && r.match(flow)
	})
}

func (n *network) delayOf(flow Flow, size int) (total time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, r := range n.rules {
		if r.delay != nil && r.match(flow) {
			total += r.delay(size)
		}
	}
	return total
}

func (n *network) close() {
	n.change(func() {
		for socket := range n.sockets {
			_ = socket.Close()
		}
		n.rules, n.sockets = nil, nil
	})
	n.running.Wait()
}

// own makes sure that a socket closes with the network, if not by the function returned.
// It wakes no held flow. There may be thousands, and the sound flows would queue behind them for the lock.
func (n *network) own(socket io.Closer) (closeNow func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.sockets == nil {
		_ = socket.Close()
	} else {
		n.sockets[socket] = true
	}
	return func() {
		_ = socket.Close()
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.sockets, socket)
	}
}

func (n *network) serve(name, address, backend string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	closeListener := n.own(listener)
	n.running.Go(func() {
		defer closeListener()
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			n.running.Go(func() { n.relay(caller, name, backend) })
		}
	})
	return listener, nil
}

var memberAgent = regexp.MustCompile(`^tapedeck/\S+ \((.+)\)$`)

func (n *network) relay(caller net.Conn, name, backend string) {
	defer n.own(caller)()
	var head bytes.Buffer
	in := Flow{From: Clients, To: name, Port: name, serial: n.connections.Add(1)}
	if request := firstRequest(&head, caller); request != nil {
		in.Path = request.URL.Path
		if agent := memberAgent.FindStringSubmatch(request.UserAgent()); agent != nil {
			in.From = agent[1]
		}
	}
	if source, named := n.sources.Load(caller.RemoteAddr().(*net.TCPAddr).IP.String()); named {
		in.From = source.(string)
	}
	time.Sleep(n.delayOf(in, 0))
	n.admit(in, caller, 0)
	member, err := net.Dial("tcp", backend)
	if err != nil {
		return
	}
	defer n.own(member)()
	var requests sync.WaitGroup
	requests.Go(func() { n.forward(in, member, io.MultiReader(&head, caller)) })
	out := in
	out.From, out.To = in.To, in.From
	n.forward(out, caller, member)
	requests.Wait()
}

// firstRequest returns nil for TLS. It keeps what it has read in head.
func firstRequest(head *bytes.Buffer, caller net.Conn) *http.Request {
	const tlsHandshake = 22
	opening := bufio.NewReader(io.TeeReader(caller, head))
	if first, err := opening.Peek(1); err != nil || first[0] == tlsHandshake {
		return nil
	}
	request, _ := http.ReadRequest(opening)
	return request
}

// forward copies one direction. The end of the stream is held up like its bytes.
func (n *network) forward(flow Flow, to net.Conn, from io.Reader) {
	defer to.Close()
	chunk := make([]byte, 32<<10)
	for {
		size, err := from.Read(chunk)
		if n.admit(flow, to, size) && err == nil {
			_, err = to.Write(chunk[:size])
		}
		if err != nil {
			return
		}
	}
}

// admit waits while a flow is slowed or held, and reports whether its next so many bytes may pass.
func (n *network) admit(flow Flow, conn net.Conn, size int) bool {
	// A packet at a time, so that a large piece does not keep a slow link from the other flows.
	for sent := 0; sent < size; sent += packetSize {
		time.Sleep(n.delayOf(flow, min(size-sent, packetSize)))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.holds(flow, size) {
		n.changed.Wait()
	}
	if n.drops(flow) {
		n.gapped[conn] = flow
		return false
	}
	return true
}
