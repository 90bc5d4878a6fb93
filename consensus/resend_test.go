package consensus

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// lossy stands between members. It can hold up the connections that exist, and lets new ones through.
type lossy struct {
	mu      sync.Mutex
	conns   []*lossyConn
	holding bool // it holds up new connections too
	doubts  atomic.Int64
}

type lossyConn struct {
	net.Conn
	network *lossy
	held    atomic.Bool
}

func (l *lossy) between(c *Config) {
	patient(c)
	dial := c.Dial
	c.Dial = func(ctx context.Context, to raftstate.Server) (net.Conn, error) {
		conn, err := dial(ctx, to)
		if err != nil {
			return nil, err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		made := &lossyConn{Conn: conn, network: l}
		made.held.Store(l.holding)
		l.conns = append(l.conns, made)
		return made, nil
	}
}

// hold returns how many connections have been made.
func (l *lossy) hold(newOnesToo bool) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holding = newOnesToo
	for _, conn := range l.conns {
		conn.held.Store(true)
	}
	return len(l.conns)
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if c.held.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *lossyConn) Doubt(time.Duration) {
	c.network.doubts.Add(1)
	time.AfterFunc(heldUpBy, func() { _ = c.Close() })
}

func heartbeat(from, to *member) error {
	request := &raft.AppendEntriesRequest{RPCHeader: headerOf(from), Term: uint64(from.State().Term)}
	return sendWithCopies(from.network, from.network.urgentPauses(), from.network.NetworkTransport.AppendEntries,
		raft.ServerID(to.ID), raftAddress(to.Server), request, new(raft.AppendEntriesResponse))
}

func TestALeaderKeepsItsLeaseWhenItsConnectionsDie(t *testing.T) {
	var network lossy
	r := newRig(t, 2, func(c *Config) { network.between(c); c.Timeout = time.Second })
	must(t, r.members[0].Campaign())
	r.commit(1)
	leader := r.leader()
	follower, term := r.others(leader)[0], leader.State().Term

	network.hold(false)
	r.commit(1)
	eventually(t, "a resend is counted", func() bool { return leader.Resends()[follower.ID].Total > 0 })
	if state := leader.State(); !state.Leading || state.Term != term {
		t.Errorf("the leader of term %d is now %+v", term, state)
	}
	if network.doubts.Load() == 0 {
		t.Error("no connection was doubted")
	}
}

func TestAHeartbeatAndEntriesGetPastDeadConnections(t *testing.T) {
	var network lossy
	r := newRig(t, 2, network.between) // so nothing times out
	leader, follower := r.members[0], r.members[1]
	must(t, leader.Campaign())
	r.commit(1)
	r.settle()
	network.hold(false)
	r.commit(1)
	r.settle()
	network.hold(false)
	must(t, heartbeat(leader, follower))
	r.converge()
}

func TestAnElectionGetsPastDeadConnections(t *testing.T) {
	var network lossy
	r := newRig(t, 2, network.between)
	candidate, voter := r.members[0], r.members[1]
	solicit(t, candidate, voter, headerOf(r.add()), 1, 0, 0) // leaves a connection in the pool
	network.hold(false)
	must(t, candidate.Campaign())
	r.leader()
}

// Sent again much later, a heartbeat would speak for a leader that may have stepped down since.
func TestARequestThatACopyHasOvertakenIsNotSentAgain(t *testing.T) {
	r := newRig(t, 2, patient)
	caller, callee := r.members[0], r.members[1]
	var sent atomic.Int64
	overtaken := make(chan struct{})
	rpc := func(raft.ServerID, raft.ServerAddress, *struct{}, *struct{}) error {
		if sent.Add(1) > 1 {
			return nil
		}
		<-overtaken
		return net.ErrClosed // as when its connection is found dead
	}
	must(t, sendWithCopies(caller.network, []time.Duration{time.Millisecond}, rpc,
		raft.ServerID(callee.ID), raftAddress(callee.Server), new(struct{}), new(struct{})))
	close(overtaken)
	r.stop(caller) // which waits for every try
	if sent.Load() != 2 {
		t.Errorf("it was sent %d times, want the original and one copy", sent.Load())
	}
}

func TestASilentMemberGetsFewCopiesAndNoBlame(t *testing.T) {
	var network lossy
	r := newRig(t, 2, network.between)
	caller, frozen := r.members[0], r.members[1]
	network.hold(true)
	const originals = 4
	var calls sync.WaitGroup
	for range originals {
		calls.Go(func() { _ = heartbeat(caller, frozen) })
	}
	eventually(t, "the copies are on their way", func() bool { return network.hold(true) >= originals+maxCopies })
	time.Sleep(2 * doubtAfter) // for any that should not come
	if dials := network.hold(true); dials != originals+maxCopies {
		t.Errorf("%d requests made %d connections", originals, dials)
	}
	if doubts, resends := network.doubts.Load(), caller.Resends()[frozen.ID].Total; doubts > 0 || resends > 0 {
		t.Errorf("it caused %d doubts and %d resends", doubts, resends)
	}
	r.stop(caller)
	calls.Wait()
}
