// Package sockets shares the Aeron door's UDP sockets among the streams that name the same port.
package sockets

import (
	"errors"
	"net/netip"
	"sync"
	"syscall"

	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/policy"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// Pool has the sockets that are in use. Its exported fields are set before any method is called.
type Pool struct {
	Policy      *policy.Policy
	Counters    *udp.Counters
	Descriptors *admission.Descriptors
	Bind        udp.Binder

	mu   sync.Mutex
	open map[uint16]*shared
}

type shared struct {
	socket   *udp.Socket
	giveBack func() // its descriptors
	users    int
}

// close needs no flush, since a datagram has left or is lost.
func (s *shared) close() {
	_ = s.socket.Close()
	s.giveBack()
}

// Lease is one user's share of a socket.
type Lease struct {
	Socket  *udp.Socket
	release func()
}

// Release gives the share up, and closes the socket if it was the last. Calling it again does nothing.
func (l *Lease) Release() { l.release() }

// Open returns the socket on a port of the member's address, which the policy must have allowed. Port 0
// means a new socket on any port.
func (p *Pool) Open(port uint16) (*Lease, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.open[port]; s != nil {
		return p.lease(s), nil
	}
	s, err := policy.Open(p.Policy, port, p.listen)
	if err != nil {
		return nil, err
	}
	return p.add(s), nil
}

// OpenSuitable returns a new socket on any port that suits.
func (p *Pool) OpenSuitable(suits func(port uint16) bool) (*Lease, error) {
	// The system chooses at random, so this is plenty if one port in ten suits.
	const tries = 1000
	listenIfSuitable := func(at netip.AddrPort) (*shared, error) {
		s, err := p.listen(at)
		if err == nil && !suits(s.socket.Address().Port()) {
			s.close()
			return nil, syscall.EADDRINUSE
		}
		return s, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for try := 1; ; try++ {
		s, err := policy.Open(p.Policy, 0, listenIfSuitable)
		if err == nil {
			return p.add(s), nil
		}
		if try == tries || !errors.Is(err, syscall.EADDRINUSE) {
			return nil, err
		}
	}
}

func (p *Pool) listen(at netip.AddrPort) (*shared, error) {
	// A socket may serve many hosts, so all of them together count as one.
	const host = "the Aeron door"
	giveBack, err := p.Descriptors.Take(rules.ForDatagrams, host)
	if err != nil {
		return nil, err
	}
	s := &shared{giveBack: giveBack}
	err = p.Descriptors.Retry(func() (err error) {
		s.socket, err = udp.Listen(udp.SocketConfig{Address: at, Allow: p.Policy.Allows, Counters: p.Counters, Bind: p.Bind})
		return err
	})
	if err != nil {
		giveBack()
		return nil, err
	}
	return s, nil
}

// add needs p.mu.
func (p *Pool) add(s *shared) *Lease {
	if p.open == nil {
		p.open = map[uint16]*shared{}
	}
	p.open[s.socket.Address().Port()] = s
	return p.lease(s)
}

// lease needs p.mu.
func (p *Pool) lease(s *shared) *Lease {
	s.users++
	release := func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		s.users--
		if s.users == 0 {
			delete(p.open, s.socket.Address().Port())
			s.close()
		}
	}
	return &Lease{Socket: s.socket, release: sync.OnceFunc(release)}
}
