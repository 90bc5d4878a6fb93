package consensus

import "github.com/hashicorp/raft"

// The library refuses a candidate in two cases where Raft itself does not, and either can leave a
// majority without a leader for good. Requests are adjusted on their way in to get past just those
// refusals. Terms, logs and the one vote in a term are checked as ever.

func (t *network) alignPreVote(request *raft.RequestPreVoteRequest) {
	t.admitNewerCandidate(&request.RPCHeader, request.LastLogIndex, request.LastLogTerm)
	if leader := t.leaderOfCandidate(); leader != "" {
		request.Addr = []byte(leader) // a pre-vote stores nothing
	}
}

func (t *network) alignVote(request *raft.RequestVoteRequest) {
	t.admitNewerCandidate(&request.RPCHeader, request.LastLogIndex, request.LastLogTerm)
	if t.leaderOfCandidate() != "" {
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

// leaderOfCandidate returns the leader that this member remembers while it stands for election. One
// that was told to stand does not step down for the winner, and never forgets it if it then falls silent.
func (t *network) leaderOfCandidate() (leader raft.ServerAddress) {
	if r := t.node.raft.Load(); r.State() == raft.Candidate {
		leader, _ = r.LeaderWithID()
	}
	return leader
}
