package memnet

import (
	"net"
	"net/netip"
	"testing"
	"time"
)

func TestHeldDatagramsAreLostAndAKillFreesThePort(t *testing.T) {
	connected(t, func(p pair) {
		at := netip.MustParseAddrPort(address)
		near, err := p.client.Bind(netip.MustParseAddrPort("127.1.0.1:0"))
		p.want(err, nil)
		far, err := p.server.Bind(at)
		p.want(err, nil)
		send := func(text string) {
			_, err := near.WriteToUDPAddrPort([]byte(text), at)
			p.want(err, nil)
			time.Sleep(time.Second)
		}
		send("a")
		release := p.network.Hold(fromClient)
		send("b")
		release()
		send("c")

		buffer := make([]byte, 8)
		for _, want := range []string{"a", "c"} {
			size, from, err := far.ReadFromUDPAddrPort(buffer)
			if got := string(buffer[:size]); err != nil || got != want || from.String() != near.LocalAddr().String() {
				p.Fatalf("read %q from %v, %v; want %q", got, from, err, want)
			}
		}
		p.server.Kill()
		_, _, err = far.ReadFromUDPAddrPort(buffer)
		p.want(err, net.ErrClosed)
		_, err = p.network.Start("127.1.0.2").Bind(at)
		p.want(err, nil)
	})
}
