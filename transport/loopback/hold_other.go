//go:build !linux

package loopback

import (
	"net"
	"net/netip"
)

// hold checks that a TCP port is free now. Only Linux can keep it while a member is down.
func hold(address netip.AddrPort) (release func(), err error) {
	probe, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	return func() {}, probe.Close()
}
