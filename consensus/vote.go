package consensus

import (
	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// The library refuses a candidate in cases where Raft itself does not, which can leave a majority
// without a leader for longer than need be, or for good. Requests are adjusted on their way in to get past just those
// refusals. Terms, logs and the one vote in a term are checked as ever.

func (t *network) alignPreVote(request *raft.RequestPreVoteRequest) {
	t.admitNewerCandidate(&request.RPCHeader, request.LastLogIndex, request.LastLogTerm)
	if leader := t.lostLeader(); leader != "" {
		request.Addr = []byte(leader) // a pre-vote stores nothing
	}
}

func (t *network) alignVote(request *raft.RequestVoteRequest) {
	t.admitNewerCandidate(&request.RPCHeader, request.LastLogIndex, request.LastLogTerm)
	if t.lostLeader() != "" {
		request.LeadershipTransfer = true
	}
}

// admitNewerCandidate lets a candidate whose log is ahead pass for a known voter, since it may have got
// its vote in entries that this member missed. The id serves only that check: a vote is stored and
// compared by address.
func (t *network) admitNewerCandidate(candidate *raft.RPCHeader, lastIndex, lastTerm uint64) {
	if index, term := t.node.store.last(); lastTerm < term || lastTerm == term && lastIndex <= index {
		return
	}
	for _, s := range t.node.store.servers() {
		if s.Voter {
			candidate.ID = []byte(s.ID)
		}
	}
}

// lostLeader returns the leader that this member remembers although it has given up on it. That is one which is
// silent, or any while this member stands for election: one that was told to stand does not step down for the
// winner, and never forgets it if it then falls silent.
func (t *network) lostLeader() (leader raft.ServerAddress) {
	r := t.node.raft.Load()
	if r.State() == raft.Candidate || t.node.Silent(raftstate.Term(r.CurrentTerm())) {
		leader, _ = r.LeaderWithID()
	}
	return leader
}
