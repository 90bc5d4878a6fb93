package admission

import (
	"sync"
	"time"
)

// A host that holds fewer than fewSlots may draw on a reserve of one slot for each reserveRatio.
const (
	fewSlots     = 4
	reserveRatio = 8
)

// Slots bounds how many of something run at once. One host may take all the common slots, so a
// reserve lies beyond them for hosts that hold few.
type Slots struct {
	common, reserve chan struct{}
	few             int

	mu    sync.Mutex
	hosts map[string]int // slots held or awaited
}

// NewSlots returns so many common slots, and their reserve.
func NewSlots(limit int) *Slots {
	few := min(fewSlots, limit) // without the cap, one host could use the reserve to exceed a small limit
	return &Slots{
		common:  make(chan struct{}, limit),
		reserve: make(chan struct{}, max(limit/reserveRatio, few)),
		few:     few,
		hosts:   map[string]int{},
	}
}

// Limit is the number of common slots.
func (s *Slots) Limit() int { return cap(s.common) }

// Taken is how many of the common slots are in use.
func (s *Slots) Taken() int { return len(s.common) }

// Take gets a slot for a host, or gives up after a moment. Calling release again does nothing.
func (s *Slots) Take(host string) (release func(), ok bool) {
	from := s.find(s.count(host, 1) <= s.few)
	if from == nil {
		s.count(host, -1)
		return nil, false
	}
	return sync.OnceFunc(func() {
		s.count(host, -1)
		<-from
	}), true
}

// find returns where it took a slot, or nil.
func (s *Slots) find(modest bool) chan struct{} {
	select {
	case s.common <- struct{}{}:
		return s.common
	default:
	}
	var reserve chan struct{}
	if modest {
		reserve = s.reserve
	}
	select {
	case s.common <- struct{}{}:
		return s.common
	case reserve <- struct{}{}:
		return reserve
	case <-time.After(seatWait):
		return nil
	}
}

func (s *Slots) count(host string, change int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hosts[host] += change
	if s.hosts[host] == 0 {
		delete(s.hosts, host)
	}
	return s.hosts[host]
}
