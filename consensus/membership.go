package consensus

import (
	"context"
	"time"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// AddLearner adds a member that gets the log but has no vote. For a known id it changes the address
// and keeps the vote. Like every change of membership, it returns once the change is committed, and
// fails as Propose does.
func (n *Node) AddLearner(ctx context.Context, s raftstate.Server) error {
	if err := checkServer(s); err != nil {
		return err
	}
	return n.reconfigure(ctx, func(r *raft.Raft, timeout time.Duration) raft.Future {
		return r.AddNonvoter(raft.ServerID(s.ID), raftAddress(s), 0, timeout)
	})
}

// Promote gives a learner a vote. The vote counts at once, so the learner should have caught up.
func (n *Node) Promote(ctx context.Context, s raftstate.Server) error {
	if err := checkServer(s); err != nil {
		return err
	}
	if _, err := n.member(s.ID); err != nil {
		return err
	}
	return n.reconfigure(ctx, func(r *raft.Raft, timeout time.Duration) raft.Future {
		return r.AddVoter(raft.ServerID(s.ID), raftAddress(s), 0, timeout)
	})
}

// Demote makes a voter a learner. The last voter is a fault.Conflict. A leader should Transfer before
// it is demoted or removed: alone with that entry, it would neither stand nor vote for anyone.
func (n *Node) Demote(ctx context.Context, id catalog.MemberID) error {
	return n.reconfigure(ctx, func(r *raft.Raft, timeout time.Duration) raft.Future {
		return r.DemoteVoter(raft.ServerID(id), 0, timeout)
	})
}

// Remove takes a member out, if it is in. The member runs on, and may never learn of it. The caller
// must make sure that a majority of the remaining voters is alive.
func (n *Node) Remove(ctx context.Context, id catalog.MemberID) error {
	return n.reconfigure(ctx, func(r *raft.Raft, timeout time.Duration) raft.Future {
		return r.RemoveServer(raft.ServerID(id), 0, timeout)
	})
}

// NoteAddress has a member tried at s.Address when it does not answer at its configured one. Only a
// leader can record a move, and its election may need the vote of the member that moved.
func (n *Node) NoteAddress(s raftstate.Server) {
	if find(n.store.servers(), s.ID).ID != "" {
		n.streams.noteAddress(s)
	}
}

// HeardAddress returns the address that a member last gave as its own, if it has given one.
func (n *Node) HeardAddress(id catalog.MemberID) string {
	n.streams.mu.Lock()
	defer n.streams.mu.Unlock()
	return n.streams.heard[id]
}

func (n *Node) reconfigure(ctx context.Context, submit func(*raft.Raft, time.Duration) raft.Future) error {
	_, err := n.await(ctx, fault.Conflict, submit)
	if err == nil {
		n.announceCommit()
	}
	return err
}

// member looks id up in the leader's configuration.
func (n *Node) member(id catalog.MemberID) (raftstate.Server, error) {
	if err := n.mustLead(); err != nil {
		return raftstate.Server{}, err
	}
	s := find(n.store.servers(), id)
	if s.ID == "" {
		return s, fault.New(fault.NotFound, "%q is not a member of this cluster", id)
	}
	return s, nil
}

// Transfer hands leadership to a voter, and returns nil once that voter is seen to lead. A voter
// that is not keeping up is fault.Unavailable, and proposals were then never paused.
func (n *Node) Transfer(ctx context.Context, to raftstate.Server) error {
	to, err := n.member(to.ID)
	switch {
	case err != nil || to.ID == n.config.Self.ID:
		return err
	case !to.Voter:
		return fault.New(fault.Conflict, "member %s is a learner and cannot lead", to.ID.Name())
	}
	if err := n.awaitKeepingUp(ctx, to); err != nil {
		return err
	}
	if _, err := n.await(ctx, fault.OutcomeUnknown, func(r *raft.Raft, _ time.Duration) raft.Future {
		return r.LeadershipTransferToServer(raft.ServerID(to.ID), raftAddress(to))
	}); err != nil {
		return err
	}
	// Raft's success means only that this member no longer leads.
	ctx, cancel := context.WithTimeout(ctx, n.network.rpcTimeout)
	defer cancel()
	for {
		changed := n.Changed()
		if leader := n.State().Leader.ID; leader == to.ID {
			return nil
		} else if leader != "" {
			return fault.New(fault.Unavailable, "leadership went to %s instead of %s: try again",
				leader.Name(), to.ID.Name())
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return gaveUp(ctx)
		case <-n.ctx.Done():
			return n.mustLead()
		}
	}
}

// awaitKeepingUp sees the member store a fresh entry. Raft refuses proposals during a transfer, and
// a second transfer to a stuck member would never end.
func (n *Node) awaitKeepingUp(ctx context.Context, s raftstate.Server) error {
	term := n.store.term.Load()
	last, _ := n.store.last()
	if err := n.Barrier(ctx); err != nil {
		return err
	}
	deadline := time.Now().Add(2 * n.config.Timeout)
	for !n.network.holds(raft.ServerID(s.ID), term, last+1) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return fault.New(fault.Unavailable, "member %s is down or behind, so it cannot take over", s.ID.Name())
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}

// Campaign starts an election now, without a pre-vote, unless this member is already in one. It
// deposes even a healthy leader, and two members that call it together split the vote, so the caller
// decides who does and when. On a leader or a learner it is a fault.Conflict.
func (n *Node) Campaign() error {
	r := n.raft.Load()
	switch role := r.State(); {
	case !find(serversOf(r.GetConfiguration().Configuration()), n.config.Self.ID).Voter:
		return fault.New(fault.Conflict, "member %s is not a voter and cannot stand for election", n.name())
	case role == raft.Leader:
		return fault.New(fault.Conflict, "member %s already leads", n.name())
	case role == raft.Candidate:
		return nil
	}
	n.campaignedIn.Store(n.store.term.Load())
	request := &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	answer := make(chan raft.RPCResponse, 1)
	select {
	case n.network.requests <- raft.RPC{Command: request, RespChan: answer}:
		return (<-answer).Error
	case <-time.After(n.config.Timeout):
	case <-n.ctx.Done():
	}
	return fault.New(fault.Unavailable, "member %s is too busy to stand for election, or has stopped", n.name())
}

// Campaigns reports whether Campaign has this member leaving a term. State shows that term until the next is stored.
func (n *Node) Campaigns(from raftstate.Term) bool {
	return from != 0 && n.campaignedIn.Load() == uint64(from) && n.raft.Load().State() != raft.Follower
}
