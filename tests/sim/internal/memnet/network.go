// Package memnet is a network in memory that behaves like TCP, for use under testing/synctest. It
// has latency, bounded buffers, deadlines, half-closes, refusals and resets, and can hold or delay
// the traffic from any host to any other. It carries datagrams too.
package memnet

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"
)

// Host is a machine's IP address.
type Host string

// Flow is one direction of a connection.
type Flow struct {
	From, To Host
	// Purpose is what the dial's context has said of the connection. See WithPurpose.
	Purpose string
	// Datagram means that there is no connection.
	Datagram bool
	// ToPort means that From has dialled, so that this is the direction towards a listener's port.
	ToPort bool

	connection int // its number, from 1, or 0 during the handshake
}

// Network connects any number of processes. It is safe for concurrent use.
type Network struct {
	mu        sync.Mutex // guards all of the network, its processes and their connections
	random    *rand.Rand
	listeners map[string]*listener
	sockets   map[netip.AddrPort]*Socket
	conns     map[*conn]struct{} // the ends that are open
	faults    map[*fault]struct{}
	released  chan struct{} // closed when a hold ends
	// connections counts all that were ever made.
	connections int
}

// fault holds or delays some flows.
type fault struct {
	matches func(Flow) bool
	// latency, if set, is what it adds for a packet of so many bytes, up to forever. It is called with
	// the network's lock.
	latency func(size int) time.Duration
	perByte time.Duration
	// starves, if set, is a host that has no descriptor left.
	starves Host
}

const (
	// forever is the latency of what is held.
	forever time.Duration = math.MaxInt64
	// handshake is given as the size of a dial's packets.
	handshake = -1
)

func (f *fault) affects(flow Flow) bool { return flow.From != flow.To && f.matches(flow) }

// New returns a network whose latencies follow from the seed.
func New(seed uint64) *Network {
	return &Network{
		random: rand.New(rand.NewPCG(seed, 0)), released: make(chan struct{}),
		listeners: map[string]*listener{}, conns: map[*conn]struct{}{}, faults: map[*fault]struct{}{},
		sockets: map[netip.AddrPort]*Socket{},
	}
}

// Hold stops the matching flows as a partition does: nothing is refused, and what is sent meanwhile
// arrives after the release, as TCP would send it again. A dial needs both directions.
func (n *Network) Hold(matches func(Flow) bool) (release func()) {
	return n.add(&fault{matches: matches, latency: func(int) time.Duration { return forever }})
}

// Delay adds up to so much to the latency of each write in the matching flows.
func (n *Network) Delay(matches func(Flow) bool, most time.Duration) (undo func()) {
	return n.add(&fault{matches: matches, latency: func(int) time.Duration { return n.upTo(most) }})
}

func (n *Network) add(faults ...*fault) (undo func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, f := range faults {
		n.faults[f] = struct{}{}
	}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		for _, f := range faults {
			delete(n.faults, f)
		}
		for c := range n.conns {
			c.in.resend()
		}
		close(n.released)
		n.released = make(chan struct{})
	}
}

// Reset breaks the connections that were dialled along the matching flows, as a firewall that
// rejects them does. What is on its way is lost. It returns how many there were.
func (n *Network) Reset(matches func(Flow) bool) (broken int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if c.dialled && matches(c.out.flow) && !c.in.isReset() {
			c.in.resetNow()
			c.out.resetNow()
			broken++
		}
	}
	return broken
}

// never is the arrival of what is held.
var never = time.Unix(1<<33, 0)

// arrival is when so many bytes that are sent now get there. It needs mu.
func (n *Network) arrival(flow Flow, size int) time.Time {
	const least, jitter = 100 * time.Microsecond, 900 * time.Microsecond
	latency := least + n.upTo(jitter)
	for f := range n.faults {
		if f.latency == nil || !f.affects(flow) {
			continue
		}
		added := f.latency(size)
		if added == forever {
			return never
		}
		latency += added
	}
	return time.Now().Add(latency)
}

func (n *Network) upTo(most time.Duration) time.Duration {
	return time.Duration(n.random.Int64N(int64(most)))
}
