package access

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
)

func TestASendersUserIsKnownForAsLongAsItsSocketIsOpen(t *testing.T) {
	socket := must(net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	source := netip.MustParseAddrPort(socket.LocalAddr().String())
	if users := must(usersBoundTo(source)); !slices.Equal(users, []uint32{uint32(os.Geteuid())}) {
		t.Errorf("the socket belongs to %v", users)
	}
	if err := CheckOwnSender(source); err != nil {
		t.Error(err)
	}
	if err := judgeUser(uint32(os.Geteuid())+1, nil); err == nil {
		t.Error("another user is let in")
	}
	_ = socket.Close()
	if err := CheckOwnSender(source); !errors.Is(err, ErrCallerGone) {
		t.Errorf("a closed socket gives %v", err)
	}
}

func TestASenderOverIPv6IsKnownToo(t *testing.T) {
	socket, err := net.ListenUDP("udp6", &net.UDPAddr{IP: net.IPv6loopback})
	if err != nil {
		t.Skipf("this system has no IPv6: %v", err)
	}
	defer socket.Close()
	if err := CheckOwnSender(netip.MustParseAddrPort(socket.LocalAddr().String())); err != nil {
		t.Error(err)
	}
}
