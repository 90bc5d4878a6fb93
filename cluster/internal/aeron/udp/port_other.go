//go:build !linux

package udp

import (
	"net"
	"net/netip"
)

func newPort(conn *net.UDPConn, _ netip.Addr) (port, error) { return plainPort{conn}, nil }
