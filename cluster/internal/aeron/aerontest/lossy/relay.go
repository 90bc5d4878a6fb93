// Package lossy gives tests a bad path for datagrams.
package lossy

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

// Faults are the chances that a datagram is dropped, sent twice, or overtaken by up to eight others.
type Faults struct {
	Seed                  uint64
	Loss, Repeat, Reorder float64
}

// Relay stands in for a target on loopback. To the target, each address that dials the relay has one of its own.
type Relay struct {
	// Dropped, Repeated and Reordered count the faults so far.
	Dropped, Repeated, Reordered atomic.Int64

	faults  Faults
	front   *net.UDPConn
	target  netip.AddrPort
	running sync.WaitGroup
}

// New starts a relay, which ends with the test.
func New(t testing.TB, target netip.AddrPort, faults Faults) *Relay {
	t.Helper()
	front, err := listen()
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{faults: faults, front: front, target: target}
	r.running.Go(func() { r.serve(t) })
	t.Cleanup(func() {
		_ = front.Close()
		r.running.Wait()
		if t.Failed() {
			t.Logf("the relay had %+v", faults)
		}
	})
	return r
}

func listen() (*net.UDPConn, error) {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err == nil {
		_ = conn.SetReadBuffer(4 << 20) // a smaller one only loses more
	}
	return conn, err
}

// Address returns what to dial in place of the target.
func (r *Relay) Address() netip.AddrPort { return r.front.LocalAddr().(*net.UDPAddr).AddrPort() }

func (r *Relay) serve(t testing.TB) {
	outward := map[netip.AddrPort]*lane{}
	read(r.front, func(datagram []byte, caller netip.AddrPort) {
		if outward[caller] == nil {
			back, err := listen()
			if err != nil {
				t.Error(err)
				return
			}
			number := 2 * uint64(len(outward))
			outward[caller] = r.newLane(back, r.target, number)
			homeward := r.newLane(r.front, caller, number+1)
			r.running.Go(func() { read(back, func(datagram []byte, _ netip.AddrPort) { homeward.pass(datagram) }) })
		}
		outward[caller].pass(datagram)
	})
	for _, l := range outward {
		_ = l.conn.Close()
	}
}

func read(conn *net.UDPConn, each func(datagram []byte, from netip.AddrPort)) {
	buffer := make([]byte, 64<<10)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		each(buffer[:n], from)
	}
}

// lane is one direction of one caller's path.
type lane struct {
	relay  *Relay
	conn   *net.UDPConn
	to     netip.AddrPort
	random *rand.Rand
	// held goes out after so many others.
	held  []byte
	after int
}

func (r *Relay) newLane(conn *net.UDPConn, to netip.AddrPort, number uint64) *lane {
	return &lane{relay: r, conn: conn, to: to, random: rand.New(rand.NewPCG(r.faults.Seed, number))}
}

func (l *lane) pass(datagram []byte) {
	faults := l.relay.faults
	switch chance := l.random.Float64(); {
	case chance < faults.Loss:
		l.relay.Dropped.Add(1)
	case chance < faults.Loss+faults.Repeat:
		l.relay.Repeated.Add(1)
		l.send(datagram)
		l.send(datagram)
	case chance < faults.Loss+faults.Repeat+faults.Reorder && l.held == nil:
		l.relay.Reordered.Add(1)
		l.held, l.after = slices.Clone(datagram), 1+l.random.IntN(8)
		return
	default:
		l.send(datagram)
	}
	l.after--
	if l.held != nil && l.after == 0 {
		l.send(l.held)
		l.held = nil
	}
}

func (l *lane) send(datagram []byte) {
	_, _ = l.conn.WriteToUDPAddrPort(datagram, l.to) // a failure is one more loss
}
