package rules_test

import (
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// The checks count majorities for themselves, so that a mistake in package rules cannot excuse itself.

// promise is an acknowledgement that a producer has had.
type promise struct {
	recording catalog.RecordingID
	at        batch.Position
	message   message
}

// promises is what the checks remember.
type promises struct {
	// standing leaves out those that the catalog has given up as possibly lost.
	standing []promise
	// stoppedByFormerVoters is set for a recording whose stop committed just after a vote had changed.
	stoppedByFormerVoters [2]bool

	sentBeforeHealing int
	// servedAgain is set once a recording has acknowledged a message that was sent after the faults.
	servedAgain [2]bool
}

func (w *world) promise(p promise) {
	if w.healing && p.message.serial > w.promises.sentBeforeHealing {
		w.promises.servedAgain[p.recording-1] = true
	}
	if w.stands(p) {
		w.promises.standing = append(w.promises.standing, p)
	}
}

// stands reports whether the catalog still has an acknowledged message. If not, it must note a possible
// loss at or below it, and the recording must be at level 0.
func (w *world) stands(p promise) bool {
	r := w.catalog.Recordings.Get(p.recording)
	if isValid(r, p.at, p.message) {
		return true
	}
	cut, noted := r.CutSince(p.message.span)
	switch {
	case !noted || !cut.Lost || cut.Position > p.at:
		w.violate("acknowledged message %d of recording %d is gone, and the catalog notes no loss", p.at, r.ID)
	case r.SyncLevel != catalog.SyncNone:
		w.violate("acknowledged message %d of recording %d was synced, and is given up", p.at, r.ID)
	}
	w.reach("acknowledged message given up")
	return false
}

func (w *world) checkStart(start rules.Start) {
	switch {
	case !start.PossibleLoss:
	case start.AcceptedBy != "":
		w.reach("loss accepted by an operator")
	case w.continueOnLoss:
		w.reach("loss accepted by the policy")
	default:
		w.violate("nobody has accepted the loss in recording %d", start.Recording.ID)
	}
	if start.At < start.Recording.LastSpan().First {
		w.reach("span below the last")
	}
}

// checkEntry follows each entry that the catalog takes.
func (w *world) checkEntry(mutation catalog.Mutation) {
	w.promises.standing = slices.DeleteFunc(w.promises.standing, func(p promise) bool { return !w.stands(p) })

	id := mutation.Recording
	switch {
	case mutation.StartSpans != nil:
		id = mutation.StartSpans[0].Recording
	case mutation.Extend != nil:
		w.reach("extend")
	case mutation.Stop != nil:
		w.reach("stop")
		byFormerVoters := !slices.Equal(w.catalog.Epoch.Voters, w.voters())
		w.promises.stoppedByFormerVoters[id-1] = byFormerVoters
		if byFormerVoters {
			w.reach("stop by former voters")
		}
	default:
		return
	}
	r := w.catalog.Recordings.Get(id)
	mustBeSynced := r.SyncLevel != catalog.SyncNone || mutation.StartSpans == nil
	if mustBeSynced && !w.isSyncedOnMost(w.catalog.Epoch.Voters, r) {
		w.violate("recording %d is settled up to %d, which no majority has synced", id, r.Settled())
	}
}

// isSyncedOnMost reports whether most of the voters have synced all that the catalog says is committed.
func (w *world) isSyncedOnMost(voters []catalog.MemberID, r *catalog.Recording) bool {
	end, holders := r.Settled(), 0
	for _, voter := range voters {
		own := w.member(voter).copyOf(r.ID)
		if end == 0 || own.synced >= end && isValid(r, end-1, own.log[end-1]) {
			holders++
		}
	}
	return 2*holders > len(voters)
}

// checkStep demands that a majority of the voters holds every stopped recording after a membership step.
// A stop that commits just after a vote has changed was synced on the former voters. The new ones may
// lack it until the next step that changes a vote, or that takes away a member to copy from.
func (w *world) checkStep(step rules.Step, found rules.Reports) {
	changesVote := step.Action == rules.Promote || step.Action == rules.Demote
	removesSource := step.Action == rules.Remove && found.Up(step.Member.ID)
	for i, r := range w.recordings() {
		switch {
		case !r.Stopped:
		case w.isSyncedOnMost(w.voters(), r):
			w.promises.stoppedByFormerVoters[i] = false
		case changesVote || removesSource || !w.promises.stoppedByFormerVoters[i]:
			w.violate("after the step %q, no majority of %v holds stopped recording %d", step.Action, w.voters(), r.ID)
		}
	}
}

// checkFinished demands that a change has done what was asked, and left no span with the former voters.
func (w *world) checkFinished(change catalog.Change) {
	voters := w.voters()
	newcomerVotes := change.Add == "" || slices.Contains(voters, change.Add)
	if !newcomerVotes || w.seats.Has(change.Remove) || len(voters) != len(w.seats) {
		w.violate("the change %+v has finished with the seats %v", change, w.seats)
	}
	for r := range w.catalog.Recordings.All() {
		if !r.Stopped && !slices.Equal(r.LastSpan().Voters, voters) {
			w.violate("the change has finished while recording %d has the voters %v", r.ID, r.LastSpan().Voters)
		}
	}
}

// unfinished says what a healed cluster still has to do, if anything.
func (w *world) unfinished() string {
	leader, acting := w.actingLeader()
	switch {
	case !acting:
		return "there is no leader"
	case len(w.late) > 0 || len(leader.epoch.jobs) > 0:
		return "an entry is still being prepared"
	case w.catalog.Change != nil:
		return rules.DescribeChange(w.catalog.Change)
	}
	for i, r := range w.recordings() {
		serves := w.catalog.Running(r) && w.promises.servedAgain[i]
		if !r.Stopped && !serves {
			return fmt.Sprintf("recording %d takes no messages", r.ID)
		}
		for _, m := range w.members {
			own := m.copyOf(r.ID)
			caughtUp := m.known == w.catalog && own.isCurrent(r) && own.end() == leader.copyOf(r.ID).end()
			if m.up && w.seats.Has(m.id) && (!caughtUp || own.suspect) {
				return fmt.Sprintf("%s is behind or suspect in recording %d", m.id, r.ID)
			}
		}
	}
	return ""
}

func (w *world) checkEveryMemberHasEveryMessage() {
	for _, m := range w.members {
		if !m.up || !w.seats.Has(m.id) {
			continue
		}
		for _, p := range w.promises.standing {
			own := m.copyOf(p.recording)
			if p.at >= own.end() || own.log[p.at] != p.message {
				w.violate("%s lacks acknowledged message %d of recording %d, or has another", m.id, p.at, p.recording)
			}
		}
	}
}
