package udp

import (
	"net/netip"
	"sync"
)

// Pool shares sockets between those who name the same address.
type Pool struct {
	config SocketConfig

	mu      sync.Mutex
	sockets map[netip.AddrPort]*Socket
}

// NewPool returns a pool whose sockets have the given settings, other than the address.
func NewPool(config SocketConfig) *Pool {
	return &Pool{config: config, sockets: map[netip.AddrPort]*Socket{}}
}

// Open returns the pool's socket at an address, and binds it if there is none. Port 0 always binds a new one.
// Each Open needs one Close of the socket, and only the last of them closes it.
func (p *Pool) Open(address netip.AddrPort) (*Socket, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.sockets[unmapped(address)]
	if s == nil {
		config := p.config
		config.Address = address
		var err error
		if s, err = Listen(config); err != nil {
			return nil, err
		}
		s.pool = p
		p.sockets[s.address] = s
	}
	s.users++
	return s, nil
}

// release closes under the lock, so that an Open of the same address never finds the port still bound.
func (p *Pool) release(s *Socket) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.users--
	if s.users != 0 {
		return nil
	}
	delete(p.sockets, s.address)
	return s.shut()
}
