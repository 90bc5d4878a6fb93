package harness

import (
	"io"
	"net"
	"sync"
)

// Balancer returns an address that deals each new connection to the next of some members, past any proxy. It
// checks nobody's health, and hangs up if the member is down. With one member it is a port forward.
func (c *Cluster) Balancer(members ...*Member) (address string) {
	listener, err := net.Listen("tcp", c.FreeAddress())
	Must(c.t, err)
	n := newNetwork()
	c.t.Cleanup(n.close)
	closeListener := n.own(listener)
	var backends []string
	for _, m := range members {
		backends = append(backends, m.Listen)
	}
	n.running.Go(func() {
		defer closeListener()
		for turn := 0; ; turn++ {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			n.running.Go(func() { n.join(caller, backends[turn%len(backends)]) })
		}
	})
	return listener.Addr().String()
}

// join copies between a caller and a backend until either hangs up.
func (n *network) join(caller net.Conn, backend string) {
	defer n.own(caller)()
	member, err := net.Dial("tcp", backend)
	if err != nil {
		return
	}
	defer n.own(member)()
	var requests sync.WaitGroup
	requests.Go(func() {
		_, _ = io.Copy(member, caller)
		_ = member.Close()
	})
	_, _ = io.Copy(caller, member)
	_ = caller.Close()
	requests.Wait()
}
