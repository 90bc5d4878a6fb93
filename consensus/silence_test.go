package consensus

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// listener returns a node that does nothing but time its leader's silence.
func listener(t *testing.T) *Node {
	n := &Node{config: Config{Timeout: defaultTimeout}}
	n.changed.Store(new(make(chan struct{})))
	t.Cleanup(n.stopListening)
	return n
}

func wantSilent(t *testing.T, n *Node, term raftstate.Term, want bool) {
	t.Helper()
	synctest.Wait()
	if got := n.Silent(term); got != want {
		t.Fatalf("Silent(%d) is %v", term, got)
	}
}

func TestALeaderIsSilentExactlyATimeoutAfterItWasLastHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := listener(t)
		n.noteContact(2)
		time.Sleep(defaultTimeout - 1)
		n.noteContact(2)
		heard := time.Now()
		time.Sleep(defaultTimeout / 2)
		n.noteContact(1) // a deposed leader does not speak for its successor
		wantSilent(t, n, 2, false)

		<-n.Changed()
		if waited := time.Since(heard); waited != defaultTimeout {
			t.Fatalf("the silence was announced after %v", waited)
		}
		wantSilent(t, n, 2, true)
		wantSilent(t, n, 3, false) // it has yet to hear that term's leader

		n.noteContact(2)
		wantSilent(t, n, 2, false)
	})
}

func TestAPauseOfThisProcessIsNotHeldAgainstTheLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := listener(t)
		n.noteContact(2)
		n.contact.timer.Stop() // it cannot run while the process is paused
		time.Sleep(2 * defaultTimeout)
		n.judgeSilence()
		wantSilent(t, n, 2, false)

		time.Sleep(defaultTimeout)
		wantSilent(t, n, 2, true)
	})
}

func TestAPreVoteWaitsOnlyWhileACampaignMayBeAbout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := listener(t)
		n.ctx = t.Context()
		wantWait := func(want time.Duration) {
			t.Helper()
			began := time.Now()
			n.letCampaignsGoFirst()
			if waited := time.Since(began); waited != want {
				t.Errorf("it waited %v, and not %v", waited, want)
			}
		}
		wantWait(0) // it has never had a leader
		n.noteContact(2)
		time.Sleep(defaultTimeout)
		wantWait(n.heartbeatEvery())
		wantWait(0)
	})
}

func TestAMemberWhoseLeaderIsSilentVotesForAnother(t *testing.T) {
	r := newRig(t, 3, patient)
	leader, candidate, voter := r.members[0], r.members[1], r.members[2]
	must(t, leader.Campaign())
	r.commit(1)
	r.settle()
	r.stop(leader)
	state := candidate.State()
	ask := func() (preVote, vote bool) {
		return solicit(t, candidate, voter, headerOf(candidate),
			uint64(state.Term+1), uint64(state.LastIndex), uint64(state.LastTerm))
	}
	if preVote, vote := ask(); preVote || vote {
		t.Fatalf("a member that has just heard its leader gave %v and %v", preVote, vote)
	}

	voter.contact.mu.Lock()
	voter.contact.due = time.Now()
	voter.contact.mu.Unlock()
	voter.judgeSilence()
	if preVote, vote := ask(); !preVote || !vote {
		t.Errorf("a member whose leader is silent gave %v and %v", preVote, vote)
	}
}
