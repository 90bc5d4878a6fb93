package epoch

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// unreachedAfter spans two questions for the time, even while each round waits out a member that is down.
const unreachedAfter = 5 * time.Second

// reach remembers since when each member has left this one's questions unanswered. The zero value is empty.
type reach struct {
	mu          sync.Mutex // held over nothing else
	silentSince map[catalog.MemberID]time.Time
}

// noteQuestion also forgets the members that are no longer asked.
func (r *reach) noteQuestion(to []catalog.MemberID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	silentSince := map[catalog.MemberID]time.Time{}
	for _, id := range to {
		silentSince[id] = cmp.Or(r.silentSince[id], time.Now())
	}
	r.silentSince = silentSince
}

func (r *reach) noteAnswer(from catalog.MemberID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.silentSince, from)
}

// Unreached lists the voters that have not answered this member for some seconds.
func (l *Leadership) Unreached() (voters []catalog.MemberID) {
	l.reach.mu.Lock()
	defer l.reach.mu.Unlock()
	for id, since := range l.reach.silentSince {
		if time.Since(since) >= unreachedAfter {
			voters = append(voters, id)
		}
	}
	slices.Sort(voters)
	return voters
}
