package record

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/sockets"
)

// controlPorts has one socket for each dynamic MDC publisher's control address. Such a publisher sends all of its
// streams to every socket that asks for one of them.
type controlPorts struct {
	mu   sync.Mutex
	open map[netip.AddrPort]*controlPort
}

type controlPort struct {
	lease *sockets.Lease
	users int
}

// openFor returns the socket for a control address. The caller must release it once.
func (r *Recorder) openFor(control netip.AddrPort) (lease *sockets.Lease, release func(), err error) {
	p := &r.ports
	p.mu.Lock()
	defer p.mu.Unlock()
	port := p.open[control]
	if port == nil {
		port = &controlPort{}
		port.lease, err = r.sockets.OpenSuitable(r.ownPorts())
		if err != nil {
			return nil, nil, err
		}
		p.open[control] = port
	}
	port.users++
	release = func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		port.users--
		if port.users == 0 {
			delete(p.open, control)
			port.lease.Release()
		}
	}
	return port.lease, release, nil
}

// ownPorts deals the port numbers out among the members. A publisher knows a destination by its receiver id and its
// port alone. If a new leader had both in common with the old one, the data would go to the old host for ever.
func (r *Recorder) ownPorts() func(port uint16) bool {
	members := r.service.Raft.Servers().IDs()
	rank := slices.Index(members, r.service.Self.ID())
	return func(port uint16) bool { return rank < 0 || int(port)%len(members) == rank }
}
