package consensus

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

func TestOnlyALeaderAtRestLeavesOutHeartbeats(t *testing.T) {
	const ms, timeout = time.Millisecond, 250 * time.Millisecond
	at := time.Unix(1_800_000_000, 0).Add
	for _, row := range []struct {
		sentence                         string
		alertUntil, began, answered, due time.Duration
		work                             int64
		wantAlertUntil                   time.Duration
	}{
		{sentence: "at rest", answered: 1 * ms, due: 100 * ms},
		{sentence: "with work", answered: 1 * ms, work: 1, due: 50 * ms, wantAlertUntil: 501 * ms},
		{sentence: "after a late answer", answered: 51 * ms, due: 50 * ms, wantAlertUntil: 10_051 * ms},
		{sentence: "work does not cut that short", alertUntil: 900 * ms, work: 1, due: 50 * ms, wantAlertUntil: 900 * ms},
		{sentence: "coming to rest makes no longer gap", began: 50 * ms, answered: 51 * ms, due: 100 * ms},
	} {
		got := cadence{alertUntil: at(row.alertUntil)}.after(at(row.began), at(row.answered), row.work, timeout)
		if !got.due.Equal(at(row.due)) || !got.alertUntil.Equal(at(row.wantAlertUntil)) {
			t.Errorf("%s: the next is due at %v, and it is alert until %v",
				row.sentence, got.due.Sub(at(0)), got.alertUntil.Sub(at(0)))
		}
	}
}

// With this timeout, the library's own timer would send the first heartbeat after minutes.
func TestTheLibraryCanBeMadeToSkipItsHeartbeatTimers(t *testing.T) {
	r := newRig(t, 2, patient)
	leader, follower := r.members[0], r.members[1]
	must(t, leader.Campaign())
	r.commit(1)
	leader.skipHeartbeatTimers()
	eventually(t, "a heartbeat has been sent", func() bool {
		return !leader.network.peer(raft.ServerID(follower.ID)).cadence.due.IsZero()
	})
}

func TestAFollowerThatStartsAgainIsToldWhatIsCommitted(t *testing.T) {
	r := newRig(t, 3, func(c *Config) {
		machine := c.Machine.(*journal)
		c.Timeout = time.Second
		c.Applied = func() catalog.Index {
			machine.mu.Lock()
			defer machine.mu.Unlock()
			return machine.Index
		}
	})
	r.commit(1)
	r.settle()
	leader := r.leader()
	follower := r.others(leader)[0]
	before := leader.State()

	r.stop(follower)
	r.start(follower)
	eventually(t, "a barrier carries the news", func() bool { return leader.State().LastIndex > before.LastIndex })
	r.converge()
	eventually(t, "no further barrier is called for", func() bool {
		return leader.network.peer(raft.ServerID(follower.ID)).told >= uint64(leader.config.Applied())
	})
}
