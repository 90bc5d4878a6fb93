package consensus

import (
	"context"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

func TestAVoterThatMissedAPromotionVotesForTheNewcomer(t *testing.T) {
	r := newRig(t, 3, patient)
	old, replaced, absent := r.members[0], r.members[1], r.members[2]
	must(t, old.Campaign())
	r.commit(1)
	r.settle()
	r.stop(absent)
	newcomer := r.add()
	must(t, Create(vfs.OS(), newcomer.dir, nil))
	r.start(newcomer)
	must(t, old.AddLearner(t.Context(), newcomer.Server))
	must(t, old.Promote(t.Context(), newcomer.Server))
	must(t, old.Remove(t.Context(), replaced.ID))
	r.commit(1)
	r.stop(replaced)
	r.stop(old)
	r.stop(newcomer)

	r.byTimer(absent, newcomer)
	if r.leader() != newcomer {
		t.Fatal("the member with the shorter log leads")
	}
}

// byTimer restarts the members with real timers, so that the pre-vote is needed too, and expects a commit.
func (r *rig) byTimer(members ...*member) {
	r.t.Helper()
	r.adjust = nil
	for _, m := range members {
		r.start(m)
	}
	r.commit(1)
	r.converge()
}

func TestAMemberThatAloneCouldHearOfItsDemotionStillVotes(t *testing.T) {
	r := newRig(t, 4, patient)
	leader, demoted := r.members[0], r.members[1]
	must(t, leader.Campaign())
	r.commit(1)
	r.settle()
	r.stop(r.members[2])
	r.stop(r.members[3])
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	wantError(t, leader.Demote(ctx, demoted.ID), fault.OutcomeUnknown)
	r.stop(leader)
	r.stop(demoted)
	r.byTimer(r.others(leader)...)
}

// A rival may hold an uncommitted promotion of the learner, and then needs its vote.
func TestALearnerGetsOnlyCommittedEntries(t *testing.T) {
	r := newRig(t, 2, patient)
	leader, voter := r.members[0], r.members[1]
	must(t, leader.Campaign())
	r.commit(1)
	learner := r.add()
	must(t, Create(vfs.OS(), learner.dir, nil))
	r.start(learner)
	must(t, leader.AddLearner(t.Context(), learner.Server))
	r.commit(1)
	r.settle()
	r.stop(voter)
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	wantError(t, leader.Barrier(ctx), fault.OutcomeUnknown)
	if has, committed := uint64(learner.State().LastIndex), leader.raft.Load().CommitIndex(); has > committed {
		t.Errorf("the learner holds entry %d, and only %d is committed", has, committed)
	}
	r.start(voter)
	r.commit(1)
	r.converge()
}

func TestAMemberThatMovedIsAskedForItsVote(t *testing.T) {
	r := newRig(t, 3, patient)
	leader, moved, ahead := r.members[0], r.members[1], r.members[2]
	must(t, leader.Campaign())
	r.commit(1)
	r.stop(moved)
	r.commit(1)
	r.stop(leader)
	r.stop(ahead)
	r.listen(moved)
	r.byTimer(moved, ahead)
}

func headerOf(m *member) raft.RPCHeader {
	return raft.RPCHeader{
		ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(m.ID), Addr: []byte(raftAddress(m.Server)),
	}
}

// solicit asks a voter on a candidate's behalf, through a member that only carries the requests.
func solicit(
	t *testing.T, carrier, voter *member, candidate raft.RPCHeader, term, lastIndex, lastTerm uint64,
) (preVote, vote bool) {
	t.Helper()
	var first raft.RequestPreVoteResponse
	must(t, carrier.network.RequestPreVote(raft.ServerID(voter.ID), raftAddress(voter.Server),
		&raft.RequestPreVoteRequest{RPCHeader: candidate, Term: term, LastLogIndex: lastIndex, LastLogTerm: lastTerm},
		&first))
	var second raft.RequestVoteResponse
	must(t, carrier.network.RequestVote(raft.ServerID(voter.ID), raftAddress(voter.Server),
		&raft.RequestVoteRequest{RPCHeader: candidate, Term: term, LastLogIndex: lastIndex, LastLogTerm: lastTerm},
		&second))
	return first.Granted, second.Granted
}

func TestStrangersNeedANewerLogAndShareTheOneVote(t *testing.T) {
	r := newRig(t, 3, patient)
	carrier, voter := r.members[0], r.members[1]
	first, second := headerOf(r.add()), headerOf(r.add())
	if preVote, vote := solicit(t, carrier, voter, first, 5, 1, 1); preVote || vote || voter.State().Term != 1 {
		t.Errorf("a stranger with the same log got %v and %v, and left the term at %d",
			preVote, vote, voter.State().Term)
	}
	if preVote, vote := solicit(t, carrier, voter, first, 5, 2, 1); !preVote || !vote {
		t.Errorf("a stranger with a longer log got %v and %v", preVote, vote)
	}
	if _, vote := solicit(t, carrier, voter, second, 5, 2, 1); vote {
		t.Error("two candidates got a vote in one term")
	}
}

func TestALoserOfAnElectionVotesAgainWhenTheWinnerFallsSilent(t *testing.T) {
	r := newRig(t, 3, patient)
	other, loser, winner := r.members[0], r.members[1], r.members[2]
	r.stop(winner)
	if _, vote := solicit(t, loser, other, headerOf(winner), 2, 1, 1); !vote {
		t.Fatal("the winner got no vote")
	}
	must(t, loser.Campaign())
	eventually(t, "the loser stands", func() bool { return loser.is(raft.Candidate, 2) })
	must(t, other.network.NetworkTransport.AppendEntries(raft.ServerID(loser.ID), raftAddress(loser.Server),
		&raft.AppendEntriesRequest{RPCHeader: headerOf(winner), Term: 2}, new(raft.AppendEntriesResponse)))
	if !loser.is(raft.Candidate, 2) || loser.State().Leader.ID != winner.ID {
		t.Fatalf("the library no longer keeps such a candidate standing: %+v", loser.State())
	}
	if preVote, vote := solicit(t, other, loser, headerOf(other), 3, 2, 2); !preVote || !vote {
		t.Errorf("the next candidate got %v and %v", preVote, vote)
	}
}
