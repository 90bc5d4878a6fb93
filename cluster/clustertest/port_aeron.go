package clustertest

import (
	"io"
	"math/rand/v2"
	"net"
	"testing"
)

// reserveAeronPorts finds two free UDP ports in a row on loopback, and returns the address of the first.
//
// A UDP port cannot be held while its member is down. So these lie below the range that the system hands
// out, and the TCP port of the same number is held instead, which keeps other clusters of this package away.
func reserveAeronPorts(t testing.TB) string {
	t.Helper()
	const lowest, pairs, tries = 10000, 3000, 1000
	var err error
	for range tries {
		port := lowest + 2*rand.IntN(pairs)
		var claim net.Listener
		if claim, err = claimPair(port); err == nil {
			t.Cleanup(func() { _ = claim.Close() })
			return claim.Addr().String()
		}
	}
	t.Fatalf("clustertest: find two free UDP ports on loopback: %v", err)
	return ""
}

func claimPair(first int) (net.Listener, error) {
	loopback := net.IPv4(127, 0, 0, 1)
	claim, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback, Port: first})
	if err != nil {
		return nil, err
	}
	for _, port := range []int{first, first + 1} {
		var probe io.Closer
		if probe, err = net.ListenUDP("udp", &net.UDPAddr{IP: loopback, Port: port}); err != nil {
			_ = claim.Close()
			return nil, err
		}
		_ = probe.Close()
	}
	return claim, nil
}
