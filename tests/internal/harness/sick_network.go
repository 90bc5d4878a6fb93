package harness

import (
	"math/rand/v2"
	"time"
)

// This file has the faults of the network that leave a member half working. Each needs Options.Proxied.

// packetSize is about what one packet carries on Ethernet.
const packetSize = 1400

// To matches what anyone sends to a member.
func To(m *Member) func(Flow) bool { return func(f Flow) bool { return f.To == m.Name } }

// From matches what a member sends to anyone.
func From(m *Member) func(Flow) bool { return func(f Flow) bool { return f.From == m.Name } }

// Touching matches what a member sends or is sent.
func Touching(m *Member) func(Flow) bool {
	return func(f Flow) bool { return f.From == m.Name || f.To == m.Name }
}

// BetweenMembers matches the flows that no client has a part in.
func BetweenMembers(f Flow) bool { return f.From != Clients && f.To != Clients }

// DeafenPort stalls all that is sent to a member's port. The connections that it makes itself work.
func (c *Cluster) DeafenPort(m *Member) (release func()) {
	return c.Hold(func(f Flow) bool { return f.Port == m.Name && f.To == m.Name })
}

// HoldLarge stalls each matching flow at its first piece that needs a full packet, as a path with
// too small an MTU does. Flows of small pieces, such as heartbeats, go on.
func (c *Cluster) HoldLarge(match func(Flow) bool) (release func()) {
	return c.impose(&rule{match: match, above: packetSize})
}

// Throttle has the matching flows share a link of so many bytes a second.
func (c *Cluster) Throttle(match func(Flow) bool, bytesPerSecond int) (release func()) {
	var busyUntil time.Time
	return c.impose(&rule{match: match, delay: func(size int) time.Duration {
		if now := time.Now(); busyUntil.Before(now) {
			busyUntil = now
		}
		busyUntil = busyUntil.Add(time.Duration(size) * time.Second / time.Duration(bytesPerSecond))
		return time.Until(busyUntil)
	}})
}

// ForgetConnections stalls the present connections that have a matching flow, both ways and with no
// word to either end, as a firewall that has lost its table does. New connections work.
func (c *Cluster) ForgetConnections(match func(Flow) bool) (release func()) {
	newest := c.network.connections.Load()
	return c.Hold(func(f Flow) bool {
		back := f
		back.From, back.To = f.To, f.From
		return f.serial <= newest && (match(f) || match(back))
	})
}

// LosePackets does to the matching flows what the loss of a share of their packets, below 1, does to
// TCP. A lost packet stalls its flow for 200 ms, and a lost dial takes a second. Each further loss
// of the same packet doubles that.
func (c *Cluster) LosePackets(match func(Flow) bool, share float64) (release func()) {
	return c.impose(&rule{match: match, delay: func(size int) (stall time.Duration) {
		timeout := 200 * time.Millisecond
		if size == 0 {
			timeout = time.Second
		}
		for ; rand.Float64() < share; timeout *= 2 {
			stall += timeout
		}
		return stall
	}})
}
