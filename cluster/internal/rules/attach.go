package rules

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// StageReports holds what each member that answered has staged for an attach.
type StageReports map[catalog.MemberID]api.Staged

// Answered reports whether a member is among them.
func (found StageReports) Answered(id catalog.MemberID) bool {
	_, answered := found[id]
	return answered
}

// AttachGoal is what the members are asked to stage in a turn of an attach.
type AttachGoal struct {
	// To is the position to get down to.
	To batch.Position
	// Holder has staged the most, which is the segments that begin at Held. The others may copy from it.
	Holder catalog.MemberID
	Held   []batch.Position
}

// PlanAttach sets the goal of a turn, from what the members have before it. Without a position, the
// goal is every segment that any of them has.
func PlanAttach(r *catalog.Recording, quorum Quorum, before StageReports, to *batch.Position) (AttachGoal, error) {
	if !quorum.Holds(before.Answered) {
		return AttachGoal{}, fault.New(fault.Unavailable,
			"a majority has not said which segments of recording %d it has", r.ID)
	}
	goal := AttachGoal{To: r.DeletedBelow}
	for _, id := range slices.Sorted(maps.Keys(before)) {
		report := before[id]
		goal.To = min(goal.To, report.Lowest)
		if len(report.Staged) > len(goal.Held) {
			goal.Holder = id
			goal.Held = report.Staged
		}
	}
	switch {
	case to == nil && goal.To == r.Start:
		return AttachGoal{}, fault.New(fault.NotFound,
			"recording %d has no detached segment, so the files to attach are missing; "+
				"copy them into recordings/%[1]d/staging in any member's data directory", r.ID)
	case to == nil:
		return goal, nil
	case *to >= r.Start:
		return AttachGoal{}, fault.New(fault.OutOfRange,
			"position %d is not below the start of recording %d, which is %d", *to, r.ID, r.Start).At(r.Start)
	}
	goal.To = *to
	return goal, nil
}

// AttachTurn is how an attach goes on after a turn.
type AttachTurn struct {
	// Unfinished means that the members are getting on, and need another turn.
	Unfinished bool
	// Start is otherwise the recording's new start, from which the leader and a majority have every segment.
	Start batch.Position
}

// NextAttach judges a turn by what the members had staged before and after it.
func NextAttach(
	r *catalog.Recording, quorum Quorum, to batch.Position, before, after StageReports,
) (AttachTurn, error) {
	ready := func(id catalog.MemberID) bool { return after.Answered(id) && after[id].Reached <= to }
	progressed := false
	allReady := true
	for id := range before {
		if after.Answered(id) && after[id].Reached < before[id].Reached {
			progressed = true
		}
		if !ready(id) {
			allReady = false
		}
	}
	// A member that gets there now spares itself a repair later, so even a minority is waited for.
	if progressed && !allReady {
		return AttachTurn{Unfinished: true}, nil
	}
	if !quorum.Holds(ready) {
		return AttachTurn{}, explainStuckAttach(r, len(before), after)
	}
	for _, first := range after[quorum.Leader].Staged {
		if first <= to {
			return AttachTurn{Start: first}, nil
		}
	}
	return AttachTurn{}, fault.New(fault.Unavailable, "the start of recording %d has moved during the attach", r.ID)
}

// explainStuckAttach picks the most telling problem. A bad file says more than one that is not there.
func explainStuckAttach(r *catalog.Recording, asked int, found StageReports) error {
	var telling *fault.Error
	reached := r.Start
	for _, id := range slices.Sorted(maps.Keys(found)) {
		report := found[id]
		reached = min(reached, report.Reached)
		if report.Problem != nil && (telling == nil || telling.Code == fault.NotFound) {
			telling = report.Problem
		}
	}
	switch {
	case telling == nil || len(found) < asked:
		return fault.New(fault.Unavailable, "a majority has not finished checking the segments of recording %d", r.ID)
	case reached < r.Start:
		return fmt.Errorf("%w, or attach only from position %d on", telling, reached)
	}
	return telling
}
