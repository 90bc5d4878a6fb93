package epoch

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Raft's heartbeats are small, touch no disk, and go over connections that the leader makes, so they go on
// when it can commit nothing. Its followers therefore judge it by the follow stream, and depose it together.
// That asks nothing of the sick member, and happens only if a majority can work without it.

// trialFile is in the data directory for as long as a trial write takes.
const trialFile = "trial.tmp"

// leaderWatch is what Watch remembers of leaders from one beat to the next.
type leaderWatch struct {
	conduct
	ledIn raftstate.Term // 0 unless this member has led since it last knew another leader
}

// conduct is how the leader of one term has served this member so far.
type conduct struct {
	charge
	signs      uint64
	everServed bool
}

// charge is a grievance against the leader of one term.
type charge struct {
	leader    raftstate.Server
	term      raftstate.Term
	grievance rules.Grievance
}

// accused returns the leader that this member judges, if any. It goes on judging one whose heartbeats have
// ceased, since other followers may still get those, and need it as a witness. For the same reason it judges one that it
// has never heard of, which has no id.
func (l *Leadership) accused(w *leaderWatch, state raftstate.State, c *catalog.Catalog) (raftstate.Server, bool) {
	voters := l.Raft.Servers().Voters()
	switch {
	case c == nil || state.Leading || !voters.Has(l.Self.ID()):
		return raftstate.Server{}, false
	case state.Leader.ID != "":
		return state.Leader, true
	case state.Term == w.term:
		return w.leader, true
	case w.term == 0 && w.ledIn == 0: // it has heard from no leader since it started
		latest, _ := voters.Without(l.Self.ID()).Find(c.Epoch.Leader)
		return latest, true
	}
	return raftstate.Server{}, true
}

// lookAtLeader brings the grievance up to date, and has it pressed if it may amount to a complaint.
func (l *Leadership) lookAtLeader(w *leaderWatch) {
	state := l.Raft.State()
	c := l.Plane.Reconciled()
	l.noteOwnOffice(w, state)
	if deposed, failed := l.failedDeposition(state); failed {
		l.Self.Life.GoOnce(&l.followingUp, func() { l.followUp(deposed, state.Term) })
	}
	leader, judged := l.accused(w, state, c)
	if !judged {
		w.grievance.Silence = 0
		l.charge.Store(nil)
		return
	}

	if state.Term != w.term || leader.ID != w.leader.ID {
		w.turnTo(leader, state.Term, l.Plane.Service().Signs)
	}
	l.weighService(&w.conduct, c)
	if rules.Complain(w.grievance, l.Disk(), 0, l.Patience) == rules.NoComplaint {
		l.charge.Store(nil)
		return
	}
	l.charge.Store(new(w.charge))
	l.lastCharge.Store(new(w.charge))
	l.Self.Life.GoOnce(&l.pressing, l.press)
}

// noteOwnOffice marks this member as unproven once it has been deposed. That need not wait for a successor: if the
// election fails, the deposed leader has the best log, and would win the next.
func (l *Leadership) noteOwnOffice(w *leaderWatch, state raftstate.State) {
	if state.Leading {
		w.ledIn = state.Term
		l.unproven.Store(false)
	}
	if wasDeposed := w.ledIn != 0 && state.Term > w.ledIn; wasDeposed {
		l.unproven.Store(true)
	}
}

// turnTo begins to judge another leader, or the same one in another term.
func (w *leaderWatch) turnTo(leader raftstate.Server, term raftstate.Term, signs uint64) {
	if leader.ID != "" {
		w.ledIn = 0
	}
	failedLeaders := w.grievance.FailedLeaders // which an answer sets to 0
	if w.leader.ID != "" && !w.everServed {
		failedLeaders++
	}
	grievance := rules.Grievance{FailedLeaders: failedLeaders}
	w.conduct = conduct{charge: charge{leader, term, grievance}, signs: signs}
}

// weighService adds what the follow stream has shown in the last beat to the grievance.
func (l *Leadership) weighService(w *conduct, c *catalog.Catalog) {
	service := l.Plane.Service()
	// Until the new leader opens an epoch, the stream may still be the old one's.
	followsLeader := w.leader.ID != "" && c.Epoch.Leader == w.leader.ID
	w.grievance.Served = followsLeader && service.Epoch == c.Epoch.Number
	if w.grievance.Served {
		l.unproven.Store(false)
		w.everServed = true
		w.grievance.FailedLeaders = 0
	}
	if followsLeader && service.Signs != w.signs {
		w.grievance.Silence = 0
	} else {
		w.grievance.Silence += rules.Beat
	}
	w.signs = service.Signs
	var leaderDisk time.Duration
	if w.grievance.Served {
		leaderDisk = l.Plane.PeerDiskDelay()
	}
	w.grievance.HearOfDisk(leaderDisk)
}

// press tries this member's own disk, and then asks the others whether they complain too, for as long as the
// charge stands. It slows down, since a member whose own link is at fault finds nobody who agrees.
func (l *Leadership) press() {
	const firstPause, longestPause = 20 * time.Millisecond, time.Second
	ctx := l.Self.Life.Context()
	defer l.trial.Store(nil)
	lastTrial := l.Disk().Worst
	for pause := firstPause; l.charge.Load() != nil; pause = min(2*pause, longestPause) {
		lastTrial = l.renewTrial(ctx, lastTrial)
		against, complaint := l.complaint()
		standsAlready := l.Raft.State().Leader.ID == ""
		mayStand := complaint != rules.NoComplaint && !standsAlready
		if mayStand && l.electAtOnce(ctx, against.leader, against.term, api.Ping{}) {
			l.depositions.Add(1)
			l.Log.Warn().Str("leader", against.leader.ID.Name()).Msg(string(complaint) + "; standing for election")
			pause = longestPause
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// complaint is what this member would tell the others now. It has none before its disk has passed a trial.
func (l *Leadership) complaint() (charge, rules.Complaint) {
	against, trial := l.charge.Load(), l.trial.Load()
	if against == nil || trial == nil {
		return charge{}, rules.NoComplaint
	}
	return *against, rules.Complain(against.grievance, l.Disk(), max(*trial, l.trying.Elapsed()), l.Patience)
}

// failedDeposition returns the leader of the term before, if this member had a charge against it and knows of no
// successor. That leader's log grew until the vote, so the candidate may have fallen behind another since the poll.
func (l *Leadership) failedDeposition(state raftstate.State) (deposed raftstate.Server, failed bool) {
	last := l.lastCharge.Load()
	if last == nil || last.term+1 != state.Term || state.Leader.ID != "" {
		return raftstate.Server{}, false
	}
	return last.leader, true
}

// followUp polls again, now that the logs stand still.
func (l *Leadership) followUp(deposed raftstate.Server, term raftstate.Term) {
	l.electAtOnce(l.Self.Life.Context(), deposed, term, api.Ping{})
}

// deposedBefore returns the leader that this member had a charge against, if a term is that of the election which
// came of it, or of the follow-up.
func (l *Leadership) deposedBefore(term raftstate.Term) catalog.MemberID {
	if last := l.lastCharge.Load(); last != nil && last.term < term && term <= last.term+2 {
		return last.leader.ID
	}
	return ""
}

// renewTrial tries the disk, which last took the time before, and has complaints go by the result.
func (l *Leadership) renewTrial(ctx context.Context, before time.Duration) time.Duration {
	took, err := l.tryDisk()
	if err != nil {
		l.trial.Store(nil)
		return before
	}
	if grace := rules.Grace(before, took, l.Patience); grace > 0 {
		l.trial.Store(&before)
		wait.Sleep(ctx, grace)
	}
	l.trial.Store(&took)
	return took
}

// tryDisk times a write and a sync. While the leader is stuck nothing else is written here, so only a trial
// shows whether this disk is stuck too, as it is when the members share one.
func (l *Leadership) tryDisk() (time.Duration, error) {
	l.trying.Start()
	defer l.trying.Stop()
	name := filepath.Join(l.DataDir, trialFile)
	file, err := l.FS.OpenFile(name, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return 0, err
	}
	err = errors.Join(file.WriteAll(0, []byte{0}), file.SyncData(), file.Close(), l.FS.Remove(name))
	return l.trying.Elapsed(), err
}

// Depositions counts the times that this member has stood for election against a leader that was still running.
func (l *Leadership) Depositions() int64 { return l.depositions.Load() }
