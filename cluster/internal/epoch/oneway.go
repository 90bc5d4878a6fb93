package epoch

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// oneWayFor is how long a member must go on calling without answering for its port to be at fault. One that
// has just started or come back answers the next question for the time, which is sooner.
const oneWayFor = 2500 * time.Millisecond

// callers remembers the members that have called this one since they last answered it. The zero value is empty.
type callers struct {
	mu    sync.Mutex // held over nothing else
	calls map[catalog.MemberID]unansweredCalls
}

type unansweredCalls struct{ first, last time.Time }

func (c *callers) noteCall(from catalog.MemberID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls == nil {
		c.calls = map[catalog.MemberID]unansweredCalls{}
	}
	c.forgetQuiet()
	calls, known := c.calls[from]
	calls.last = time.Now()
	if !known {
		calls.first = calls.last
	}
	c.calls[from] = calls
}

func (c *callers) noteAnswer(from catalog.MemberID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, from)
}

// forgetQuiet drops the members that have stopped calling, which are simply down. It needs c.mu.
func (c *callers) forgetQuiet() {
	maps.DeleteFunc(c.calls, func(_ catalog.MemberID, calls unansweredCalls) bool {
		return time.Since(calls.last) > oneWayFor
	})
}

// OneWay lists the voters whose calls keep arriving here, while calls to them get no answer.
func (l *Leadership) OneWay() (members []catalog.MemberID) {
	c := &l.callers
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forgetQuiet()
	for id, calls := range c.calls {
		if calls.last.Sub(calls.first) >= oneWayFor {
			members = append(members, id)
		}
	}
	slices.Sort(members)
	return members
}
