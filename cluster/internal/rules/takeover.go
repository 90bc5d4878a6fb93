package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// StallTime is how long a copy may get nowhere before its recording counts as blocked.
const StallTime = 3 * time.Second

// ColdStallTime is how long the cold store may give nothing back before an accepted loss takes in uploaded messages.
const ColdStallTime = 20 * time.Second

// Takeover is what a new leader knows when it decides where the fenced recordings go on.
type Takeover struct {
	Fenced []*catalog.Recording
	Quorum Quorum
	Seats  raftstate.Servers // learners too
	Survey Survey
	Site   catalog.Site

	// Accepted names who has accepted the loss in each blocked recording.
	Accepted map[catalog.RecordingID]string
	// ContinueOnLoss accepts every loss, once all who might prevent it have answered.
	ContinueOnLoss bool
	// WasHandedOver means that the last leader has just chosen this one. It then stays, so that
	// leadership cannot go round for ever.
	WasHandedOver bool

	// Progress is from the plan before, and is nil at first.
	Progress map[catalog.RecordingID]CopyProgress
	Now      time.Time
}

// CopyProgress tells a slow copy from a stalled one.
type CopyProgress struct {
	Held  batch.Position // summed over the members
	Since time.Time
}

// TakeoverPlan is what a new leader does next.
type TakeoverPlan struct {
	// BetterLeader, if set, has far less to copy, and should lead instead.
	BetterLeader catalog.MemberID
	// Starts are to be copied to the leader and a majority, and then started.
	Starts []Start
	// Blocked says why a recording cannot start, and what to do. A stalled copy is also in Starts,
	// since it may yet get through.
	Blocked  map[catalog.RecordingID]string
	Progress map[catalog.RecordingID]CopyProgress
}

// Start is where one recording goes on.
type Start struct {
	Recording *catalog.Recording
	Tails     []Tail
	At        batch.Position
	// PossibleLoss means that messages from At on may have been acknowledged, and are given up.
	PossibleLoss bool
	// AcceptedBy is the operator who gave them up. It is empty if the loss policy did.
	AcceptedBy string
}

// PlanTakeover decides, for each fenced recording, whether it starts and where. There is no plan
// until the leader and a majority of the voters have answered the survey.
func PlanTakeover(t Takeover) (plan TakeoverPlan, planned bool) {
	if !t.Quorum.Holds(t.Survey.Answered) {
		return TakeoverPlan{}, false
	}
	plan.Blocked = map[catalog.RecordingID]string{}
	plan.Progress = map[catalog.RecordingID]CopyProgress{}
	unattended := t.ContinueOnLoss && t.everyoneAnswered()

	for _, r := range t.Fenced {
		tails := t.Survey.Tails(r.ID)
		target, certain := Target(r, tails)
		salvage := Salvage(r, tails, t.Quorum)
		storeHasMore := salvage < r.Uploaded()
		plan.Progress[r.ID] = t.progressOf(r, tails, certain || storeHasMore)
		stoodStill := t.Now.Sub(plan.Progress[r.ID].Since)
		stalled := stoodStill > StallTime
		// The members fetch that by themselves. Starting below it would cut the only copy out of the history.
		awaitsStore := storeHasMore && stoodStill <= ColdStallTime

		operator, operatorAccepts := t.Accepted[r.ID]
		// Accepting a loss helps a stalled copy only if the recording then starts at a lower position.
		policyAccepts := (unattended || t.Site.CanCopyAgain(r)) && (!certain || salvage < target)

		switch {
		case certain && !stalled:
			plan.Starts = append(plan.Starts, Start{Recording: r, Tails: tails, At: target})
		case (operatorAccepts || policyAccepts) && !awaitsStore:
			start := Start{Recording: r, Tails: tails, At: salvage, PossibleLoss: true, AcceptedBy: operator}
			plan.Starts = append(plan.Starts, start)
		case !certain && awaitsStore:
			plan.Blocked[r.ID] = explainRefill(salvage, r.Uploaded())
		case !certain:
			plan.Blocked[r.ID] = explainDoubt(r, tails)
		default:
			plan.Blocked[r.ID] = explainStall(target)
			plan.Starts = append(plan.Starts, Start{Recording: r, Tails: tails, At: target})
		}
	}
	plan.BetterLeader = t.betterLeader(plan.Starts)
	return plan, true
}

// everyoneAnswered counts the voters, and any learner that voted in a fenced recording's last span.
func (t Takeover) everyoneAnswered() bool {
	for _, seat := range t.Seats {
		votedInLastSpan := slices.ContainsFunc(t.Fenced, func(r *catalog.Recording) bool {
			return slices.Contains(r.LastSpan().Voters, seat.ID)
		})
		if (seat.Voter || votedInLastSpan) && !t.Survey.Answered(seat.ID) {
			return false
		}
	}
	return true
}

// progressOf starts the stall time afresh whenever a member has gained something, and for as long as
// there is nothing to copy up to.
func (t Takeover) progressOf(r *catalog.Recording, tails []Tail, copying bool) CopyProgress {
	var held batch.Position
	for _, tail := range tails {
		held += tail.End
	}
	last, known := t.Progress[r.ID]
	if known && copying && last.Held == held {
		return last
	}
	return CopyProgress{Held: held, Since: t.Now}
}

// betterLeader names the voter with the least to copy, if that is far less than the leader has to.
func (t Takeover) betterLeader(starts []Start) (best catalog.MemberID) {
	var others []catalog.MemberID
	for _, voter := range t.Quorum.Voters {
		if voter != t.Quorum.Leader && t.Survey.Answered(voter) {
			others = append(others, voter)
		}
	}
	// If the others are no majority by themselves, the copy to this member is needed whoever leads.
	if t.WasHandedOver || !IsMajority(len(others), len(t.Quorum.Voters)) {
		return ""
	}
	least := t.bytesToCopy(t.Quorum.Leader, starts) - farBehind
	for _, voter := range others {
		if bytes := t.bytesToCopy(voter, starts); bytes < least {
			best = voter
			least = bytes
		}
	}
	return best
}

func (t Takeover) bytesToCopy(member catalog.MemberID, starts []Start) (bytes int64) {
	for _, start := range starts {
		id := start.Recording.ID
		bytes += t.Survey.mostBytes(id) - t.Survey[member][id].Bytes
	}
	return bytes
}

// Want returns the copy that must come before the start, and how far each member is with it already.
func (s Start) Want() (api.Want, Reached) {
	want := api.Want{Recording: s.Recording.ID, End: s.At}
	reached := Reached{}
	for _, tail := range s.Tails {
		reached[tail.Member] = tail.IntactEnd(s.Recording)
		if tail.End > s.Recording.LocalStart() {
			want.Holders = append(want.Holders, tail.Member)
		}
	}
	return want, reached
}

// Span is the catalog change that starts the recording.
func (s Start) Span() catalog.StartSpan {
	return catalog.StartSpan{
		Recording: s.Recording.ID, First: s.At, After: s.Recording.LastSpan().ID, AcceptLoss: s.PossibleLoss,
	}
}

func explainStall(target batch.Position) string {
	return fmt.Sprintf("messages up to position %d may have been acknowledged, but cannot be copied to a majority; "+
		"bring the other members back or make room on their disks, or run %q", target, nextRecover)
}

func explainRefill(held, uploaded batch.Position) string {
	return fmt.Sprintf("possible loss of acknowledged messages from position %d on; the members are getting "+
		"positions %d to %[1]d back from the cold store, after which %[3]q goes on from there",
		uploaded, held, nextRecover)
}

func explainDoubt(r *catalog.Recording, tails []Tail) string {
	var suspect, silent []string
	for _, voter := range Unheard(r, tails) {
		if _, answered := tailOf(tails, voter); answered {
			suspect = append(suspect, voter.Name())
		} else {
			silent = append(silent, voter.Name())
		}
	}
	why := fmt.Sprintf("possible loss of acknowledged messages from position %d on", longestEnd(tails))
	if len(suspect) > 0 {
		why += fmt.Sprintf(", since %s lost power or data", english.WordSeries(suspect, "and"))
	}
	if len(silent) > 0 {
		return fmt.Sprintf("%s; waiting for %s, or for %q", why, english.WordSeries(silent, "or"), nextRecover)
	}
	return fmt.Sprintf("%s; run %q to go on from there", why, nextRecover)
}
