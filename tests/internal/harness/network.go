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
)

// Clients stands in a Flow for every caller that is no member.
const Clients = ""

// Flow is one direction of one connection, whichever end dialled it.
type Flow struct {
	From, To string // members' names, or Clients
	Path     string // of the connection's first request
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
}

// network is the proxies of one cluster, and the faults that they impose.
type network struct {
	running sync.WaitGroup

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
		if !n.matches(flow, true) {
			_ = conn.Close()
			delete(n.gapped, conn)
		}
	}
	n.changed.Broadcast()
}

func (n *network) matches(flow Flow, drop bool) bool {
	return slices.ContainsFunc(n.rules, func(r *rule) bool { return r.drop == drop && r.match(flow) })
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
func (n *network) own(socket io.Closer) (closeNow func()) {
	n.change(func() {
		if n.sockets == nil {
			_ = socket.Close()
		} else {
			n.sockets[socket] = true
		}
	})
	return func() {
		_ = socket.Close()
		n.change(func() { delete(n.sockets, socket) })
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
	in := Flow{From: Clients, To: name}
	if request, err := http.ReadRequest(bufio.NewReader(io.TeeReader(caller, &head))); err == nil {
		in.Path = request.URL.Path
		if agent := memberAgent.FindStringSubmatch(request.UserAgent()); agent != nil {
			in.From = agent[1]
		}
	}
	n.admit(in, caller)
	member, err := net.Dial("tcp", backend)
	if err != nil {
		return
	}
	defer n.own(member)()
	var requests sync.WaitGroup
	requests.Go(func() { n.forward(in, member, io.MultiReader(&head, caller)) })
	n.forward(Flow{From: in.To, To: in.From, Path: in.Path}, caller, member)
	requests.Wait()
}

// forward copies one direction. The end of the stream is held up like its bytes.
func (n *network) forward(flow Flow, to net.Conn, from io.Reader) {
	defer to.Close()
	chunk := make([]byte, 32<<10)
	for {
		size, err := from.Read(chunk)
		if n.admit(flow, to) && err == nil {
			_, err = to.Write(chunk[:size])
		}
		if err != nil {
			return
		}
	}
}

// admit waits while a flow is held, and reports whether its bytes may pass.
func (n *network) admit(flow Flow, conn net.Conn) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.matches(flow, false) {
		n.changed.Wait()
	}
	if n.matches(flow, true) {
		n.gapped[conn] = flow
		return false
	}
	return true
}
