package epoch

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Followers do not wait for Raft's timers when their leader is dead, silent or sick. Whoever finds it so asks the
// others, and if a majority agrees, one of them stands for election. Raft's timers remain for when no majority does.

// ReplaceSilentLeaders calls for an election whenever the leader has been silent for the election timeout, until the
// member stops.
func (l *Leadership) ReplaceSilentLeaders() {
	ctx := l.Self.Life.Context()
	for ctx.Err() == nil {
		changed := l.Raft.Changed()
		l.callWhileSilent(ctx)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// callWhileSilent asks again and again, since the others may have heard the leader a little later. It gives up when
// Raft has noticed the silence too and forgets the leader, which is within two more timeouts.
func (l *Leadership) callWhileSilent(ctx context.Context) {
	const firstPause, longestPause = time.Millisecond, 20 * time.Millisecond
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		state := l.Raft.State()
		leaderSilent := state.Leader.ID != "" && l.Raft.Silent(state.Term)
		if !leaderSilent || !l.Raft.Servers().Voters().Has(l.Self.ID()) {
			return
		}
		pongs := l.askOpinions(ctx, state.Leader, api.Ping{})
		// One whose time runs out during the poll would find another candidate than the rest, and split the vote.
		settled := rules.Unanimous(pongs) || pause == longestPause
		if settled && l.standIfChosen(state.Term, pongs) {
			l.Log.Info().Str("leader", state.Leader.ID.Name()).Msg("the leader is silent; standing for election")
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// electAtOnce asks the other voters whether they too want to be rid of the leader, and stands for election
// if rules.Candidate picks this member.
func (l *Leadership) electAtOnce(
	ctx context.Context, leader raftstate.Server, term raftstate.Term, question api.Ping,
) (stands bool) {
	return l.Raft.State().Term == term && l.standIfChosen(term, l.askOpinions(ctx, leader, question))
}

// askOpinions pings every voter but the leader, this member included.
func (l *Leadership) askOpinions(
	ctx context.Context, leader raftstate.Server, question api.Ping,
) map[catalog.MemberID]api.Pong {
	followers := l.Raft.Servers().Voters().Without(leader.ID)
	pongs := map[catalog.MemberID]api.Pong{}
	for reply := range l.Calls.Ping.Poll(ctx, followers, l.Patience.Poll(), question) {
		if reply.Err == nil {
			pongs[reply.From.ID] = reply.Out
		}
	}
	return pongs
}

func (l *Leadership) standIfChosen(term raftstate.Term, pongs map[catalog.MemberID]api.Pong) (stands bool) {
	chosen := rules.Candidate(len(l.Raft.Servers().Voters()), term, pongs) == l.Self.ID()
	return chosen && l.Raft.State().Term == term && l.Raft.Campaign() == nil
}

// AnswerPing gives this member's term, log, clock and opinion of the leader. It tries another member's
// port if asked to.
func (l *Leadership) AnswerPing(ctx context.Context, request api.Ping) (api.Pong, error) {
	pong := api.Pong{Stopping: l.Self.Stopping(), Sick: l.Sick()}
	if request.From != "" && l.Raft.Servers().Voters().Has(request.From) {
		l.callers.noteCall(request.From) // only voters are called back
	}
	if request.Probe != nil {
		// The address is taken from this member's own configuration, so no caller can make it dial elsewhere.
		if probed, seated := l.Raft.Servers().Find(request.Probe.ID); seated {
			_, err := l.Self.Greet(ctx, l.Self.Target(probed))
			pong.Gone = peer.Gone(err)
		}
	}
	pong.State = l.Raft.State()
	against, complaint := l.complaint()
	leaderSick := complaint != rules.NoComplaint && against.term == pong.Term
	_, lacksSuccessor := l.failedDeposition(pong.State)
	pong.Complains = leaderSick || lacksSuccessor || l.Raft.Silent(pong.Term)
	pong.CanVote = leaderSick
	pong.Stands = l.Raft.Campaigns(pong.Term)
	pong.Clock = l.Clock.Read()
	return pong, nil
}
