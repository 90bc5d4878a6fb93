package aeron

import (
	"net/netip"
	"sync"

	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
)

const (
	// maxSessions and maxHostSessions hold where max_connections and max_host_connections allow more, since a
	// session has buffers and timers that an idle connection lacks.
	maxSessions, maxHostSessions = 1024, 512
	maxRefusals, maxHostRefusals = 64, 16
)

// seats bounds how many of something there are, in all and for one host.
type seats struct {
	limit, hostLimit int

	mu     sync.Mutex
	taken  int
	byHost map[netip.Addr]int
}

func newSeats(limit, hostLimit int) *seats {
	return &seats{limit: limit, hostLimit: hostLimit, byHost: map[netip.Addr]int{}}
}

// seatsFor allows more request streams than sessions, since a refusal and a replay token each need one.
func seatsFor(limits admission.Limits) (streams, sessions, refusals *seats) {
	sessions = newSeats(min(limits.MaxConnections, maxSessions), min(limits.MaxHostConnections, maxHostSessions))
	streams = newSeats(sessions.limit+maxRefusals, sessions.hostLimit+maxHostRefusals)
	return streams, sessions, newSeats(maxRefusals, maxHostRefusals)
}

// take returns a function that gives the seat up again.
func (s *seats) take(host netip.Addr) (release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.taken >= s.limit:
		return nil, control.Errorf(control.Generic,
			"this member has as many Aeron clients as it takes; close some, or connect to another member")
	case s.byHost[host] >= s.hostLimit:
		return nil, control.Errorf(control.Generic,
			"%v has as many Aeron clients on this member as one host may; close some, or connect to another member",
			host)
	}
	s.taken++
	s.byHost[host]++
	return func() { s.release(host) }, nil
}

func (s *seats) release(host netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken--
	s.byHost[host]--
	if s.byHost[host] == 0 {
		delete(s.byHost, host)
	}
}
