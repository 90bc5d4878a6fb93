package memnet

import "time"

// This file has the faults under which some of the traffic still gets through.

// packetSize is about what one packet carries on Ethernet.
const packetSize = 1400

// HoldLarge is Hold for the writes that fill a packet, as on a path with too small an MTU. Nothing
// overtakes such a write on its connection.
func (n *Network) HoldLarge(matches func(Flow) bool) (release func()) {
	return n.add(&fault{matches: matches, latency: func(size int) time.Duration {
		if size > packetSize {
			return forever
		}
		return 0
	}})
}

// Forget holds both directions of the present connections that have a matching flow, as a firewall
// that has lost its table does. New connections work.
func (n *Network) Forget(matches func(Flow) bool) (release func()) {
	n.mu.Lock()
	newest := n.connections
	n.mu.Unlock()
	return n.Hold(func(f Flow) bool {
		return f.connection != 0 && f.connection <= newest && (matches(f) || matches(f.reverse()))
	})
}

// Lose does to the matching flows what the loss of a share of their packets, below 1, does to TCP. A
// lost packet stalls its flow for 200 ms, and one of a dial for a second. Each further loss of the
// same packet doubles that. A lost datagram is gone.
func (n *Network) Lose(matches func(Flow) bool, share float64) (undo func()) {
	stall := func(timeout time.Duration) (total time.Duration) {
		for ; n.random.Float64() < share; timeout *= 2 {
			total += timeout
		}
		return total
	}
	ofDatagrams := func(f Flow) bool { return f.Datagram && matches(f) }
	ofConnections := func(f Flow) bool { return !f.Datagram && matches(f) }
	dropping := &fault{matches: ofDatagrams, latency: func(int) time.Duration {
		if n.random.Float64() < share {
			return forever
		}
		return 0
	}}
	return n.add(dropping, &fault{matches: ofConnections, latency: func(size int) (longest time.Duration) {
		if size == handshake {
			return stall(time.Second)
		}
		for range 1 + size/packetSize {
			longest = max(longest, stall(200*time.Millisecond))
		}
		return longest
	}})
}

// Throttle limits each matching flow by itself to so many bytes a second, as a link with fair queues
// does. So a busy flow falls behind, while heartbeats beside it are on time.
func (n *Network) Throttle(matches func(Flow) bool, bytesPerSecond int) (undo func()) {
	return n.add(&fault{matches: matches, perByte: time.Second / time.Duration(bytesPerSecond)})
}

// perByte is how long a byte occupies a flow's link. It needs mu.
func (n *Network) perByte(flow Flow) (longest time.Duration) {
	for f := range n.faults {
		if f.perByte > longest && f.affects(flow) {
			longest = f.perByte
		}
	}
	return longest
}

// UseUpDescriptors makes a host's dials and accepts fail. Callers wait in its backlog meanwhile.
func (n *Network) UseUpDescriptors(host Host) (undo func()) {
	return n.add(&fault{starves: host})
}

func (p *Process) lacksDescriptors() bool {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	for f := range p.network.faults {
		if f.starves == p.host {
			return true
		}
	}
	return false
}
