package consensus

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func TestAReluctantMemberAsksForNoPreVoteButStandsWhenTold(t *testing.T) {
	var reluctant atomic.Bool
	r := newRig(t, 3, func(c *Config) { patient(c); c.Reluctant = reluctant.Load })
	sick, voter := r.members[0], r.members[1]
	ask := func() error {
		return sick.network.RequestPreVote(raft.ServerID(voter.ID), raftAddress(voter.Server),
			&raft.RequestPreVoteRequest{RPCHeader: headerOf(sick), Term: 2}, new(raft.RequestPreVoteResponse))
	}
	must(t, ask())
	reluctant.Store(true)
	wantError(t, ask(), errReluctant)

	must(t, sick.Campaign())
	r.commit(1)
	must(t, sick.Transfer(t.Context(), voter.Server))
}

func TestReluctantMembersStillElectALeader(t *testing.T) {
	const timeout = 100 * time.Millisecond
	began := time.Now()
	r := newRig(t, 3, func(c *Config) { c.Timeout, c.Reluctant = timeout, func() bool { return true } })
	first := r.leader()
	if waited := time.Since(began); waited < reluctantTimeouts*timeout {
		t.Errorf("a member stood after only %s", waited)
	}
	r.stop(first)
	r.leader()
}
