package loopback

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"testing"
)

func TestAPortIsKeptWhileItsMemberIsDown(t *testing.T) {
	address := ReserveFor(t)
	for range 2 {
		if _, err := reserveAt(address); !errors.Is(err, syscall.EADDRINUSE) {
			t.Fatalf("a second reservation gave %v", err)
		}
		if _, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(address)); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("a connection gave %v", err)
		}
		member, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
		if err != nil {
			t.Fatal(err)
		}
		if err := member.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAPairIsTakenOnlyIfBothUDPPortsAreFree(t *testing.T) {
	for offset := range uint16(2) {
		address, release, err := Reserve()
		if err != nil {
			t.Fatal(err)
		}
		stranger, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(host, address.Port()+offset)))
		release()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = stranger.Close() })
		if _, err := reserveAt(address); !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("with port %d of the pair in use, got %v", offset, err)
		}
	}
}
