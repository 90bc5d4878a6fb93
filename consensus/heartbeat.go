package consensus

import (
	"time"

	"github.com/hashicorp/raft"
	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/grid"
)

// Heartbeats are most of an idle leader's work. The library would send each follower five to ten in a timeout, each at
// a random moment. Here they wait for the grid, so that one wake-up serves all followers.
//
// The rest of the timeout is how long a stall or a lost packet may take without costing the leader its lease. So only
// a leader at rest, whose heartbeats have been punctual, leaves out every other one.
const (
	heartbeatsInATimeout = 5
	// These are in timeouts: how long a leader sends every heartbeat after it has had work, and after one was late.
	alertAfterWork     = 2
	alertAfterLateness = 40
)

func (n *Node) heartbeatEvery() time.Duration { return n.config.Timeout / heartbeatsInATimeout }

// cadence decides when one member gets its heartbeats. The zero value has the first due at once.
type cadence struct {
	due        time.Time
	alertUntil time.Time
	work       int64 // what Config.Work gave at the last heartbeat
}

// after returns the cadence once a heartbeat that should have left at began has been answered.
func (c cadence) after(began, answered time.Time, work int64, timeout time.Duration) cadence {
	every := timeout / heartbeatsInATimeout
	switch {
	case answered.Sub(began) > every:
		c.alertUntil = answered.Add(alertAfterLateness * timeout)
	case work != c.work:
		c.alertUntil = later(c.alertUntil, answered.Add(alertAfterWork*timeout))
	}
	c.work = work

	c.due = grid.Next(began, 2*every)
	if alert := answered.Before(c.alertUntil); alert || c.due.Sub(began) > 2*every {
		c.due = grid.Next(began, every)
	}
	return c
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func isHeartbeat(request *raft.AppendEntriesRequest) bool {
	return request.PrevLogEntry == 0 && len(request.Entries) == 0 && request.LeaderCommitIndex == 0
}

// sendHeartbeat waits until the member's next heartbeat is due, and then for its answer.
func (t *network) sendHeartbeat(
	id raft.ServerID, to raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse,
) error {
	node := t.node
	cadence := t.peer(id).cadence
	began := later(cadence.due, time.Now())
	select {
	case <-time.After(time.Until(began)):
	case <-node.ctx.Done():
	}
	if !node.is(raft.Leader, request.Term) {
		return raft.ErrNotLeader
	}
	node.skipHeartbeatTimers()

	err := sendWithCopies(t, t.urgentPauses(), t.appendOnce, id, to, request, response)
	var work int64
	if node.config.Work != nil {
		work = node.config.Work()
	}
	cadence = cadence.after(began, time.Now(), work, node.config.Timeout)
	t.changePeer(id, func(peer *peerState) { peer.cadence = cadence })
	t.noteHeartbeat(id, to, err)
	if err == nil && t.missesCommit(id, request.Term) {
		node.announceCommit()
	}
	return err
}

// appendOnce makes one try. A member whose connection breaks may have started again, knowing of no commit.
func (t *network) appendOnce(
	id raft.ServerID, to raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse,
) error {
	err := t.NetworkTransport.AppendEntries(id, to, request, response)
	if err != nil {
		t.changePeer(id, func(peer *peerState) { peer.told = 0 })
	}
	return err
}

// missesCommit reports whether a member has yet to hear that a command is committed, although it holds the whole log
// and so has no append coming. A heartbeat cannot tell it.
func (t *network) missesCommit(id raft.ServerID, term uint64) bool {
	node := t.node
	if node.config.Applied == nil {
		return false
	}
	last, _ := node.store.last()
	newestCommand := min(uint64(node.config.Applied()), node.raft.Load().CommitIndex())
	return t.holds(id, term, last) && t.peer(id).told < newestCommand
}

// skipHeartbeatTimers has the library offer each follower's next heartbeat as soon as the last is answered, and not
// wake up for it at a random moment. It does that whenever its heartbeat timeout is shortened, however little. While
// its main loop is too busy to notice, its own timers keep the heartbeats going.
func (n *Node) skipHeartbeatTimers() {
	for _, timeout := range []time.Duration{n.config.Timeout - time.Nanosecond, n.config.Timeout} {
		n.reload(func(settings *raft.ReloadableConfig) { settings.HeartbeatTimeout = timeout })
	}
}

// noteHeartbeat logs an outage once, and its end once.
func (t *network) noteHeartbeat(id raft.ServerID, to raft.ServerAddress, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	peer := t.peers[id]
	if peer.unreachable == (err != nil) || t.node.ctx.Err() != nil {
		return
	}
	peer.unreachable = err != nil
	t.peers[id] = peer
	if name := serverAt(to).ID.Name(); err != nil {
		t.node.log.say(zerolog.WarnLevel, "a member does not answer heartbeats", "peer", name, "error", err)
	} else {
		t.node.log.say(zerolog.InfoLevel, "a member answers heartbeats again", "peer", name)
	}
}
