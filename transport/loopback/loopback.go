// Package loopback finds ports for clusters that run on one machine, and keeps each while its member is down.
package loopback

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync/atomic"
)

// The ports lie below those that the system hands out, or an outgoing connection could take one. They come in pairs,
// since an Aeron door needs two in a row.
const (
	lowestPort = 10000
	pairs      = 11000
	tries      = 1000
)

var (
	host      = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	firstPair = rand.Uint32N(pairs)
	// pairsTried gives the pairs out in turn, so that one process does not come back to a port that it has just used.
	pairsTried atomic.Uint32
)

// Reserve returns an address that is free for TCP and UDP, as the port after it is for UDP. On Linux, no other call
// in any process gets it until release. The caller may listen there as often as it likes, and whoever connects in
// between is refused.
func Reserve() (address netip.AddrPort, release func(), err error) {
	for range tries {
		pair := (firstPair + pairsTried.Add(1)) % pairs
		address = netip.AddrPortFrom(host, uint16(lowestPort+2*pair))
		release, err = reserveAt(address)
		if err == nil {
			return address, release, nil
		}
	}
	return netip.AddrPort{}, nil, fmt.Errorf("found no free port on loopback: %w", err)
}

// reserveAt holds only the TCP port. A UDP port cannot be held while its member is down, but other callers look at
// the TCP port first.
func reserveAt(address netip.AddrPort) (release func(), err error) {
	release, err = hold(address)
	if err != nil {
		return nil, err
	}
	for _, port := range []uint16{address.Port(), address.Port() + 1} {
		if err := checkUDP(netip.AddrPortFrom(host, port)); err != nil {
			release()
			return nil, err
		}
	}
	return release, nil
}

func checkUDP(address netip.AddrPort) error {
	probe, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	return probe.Close()
}
