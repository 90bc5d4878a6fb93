package rules

import (
	"fmt"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// stagedOf reads what members have "staged", newest first, below a start of 40. "lowest" is the lowest
// file that one has, and "problem" is a code.
func stagedOf(list string) StageReports {
	found := StageReports{}
	for _, w := range wordsOf(list, "staged lowest problem") {
		report := api.Staged{Staged: w.positions("staged"), Reached: 40, Lowest: w.position("lowest", 40)}
		for _, first := range report.Staged {
			report.Reached = first
		}
		if w.is("problem") {
			report.Problem = fault.New(fault.Code(w.traits["problem"]), "%s cannot", w.name)
		}
		found[w.id()] = report
	}
	return found
}

func TestPlanAttach(t *testing.T) {
	const detached, purged = "stopped:start=10,detached=40", "stopped:start=40"
	for _, row := range []struct {
		sentence, recording, before string
		to                          *batch.Position
		want                        string
	}{
		{"a majority must say what it has", detached, "a", nil, "unavailable: a majority has not said ..."},
		{"with the leader in it", detached, "b c", nil, "unavailable: a majority has not said ..."},
		{"the goal is all that is detached", detached, "a b", nil, "{To:10 Holder: Held:[]}"},
		{"or lower, if somebody has been given older files", purged, "a b:lowest=5", nil, "{To:5 Holder: Held:[]}"},
		{"whoever has staged most is the holder",
			detached, "a:staged=30 b:staged=30+20 c", nil, "{To:10 Holder:b Held:[30 20]}"},
		{"without files there is nothing to attach",
			purged, "a b", nil, "not_found: ... into recordings/1/staging ..."},
		{"a position sets the goal", detached, "a b", new(batch.Position(39)), "{To:39 ...}"},
		{"and must be below the start", detached, "a b", new(batch.Position(40)), "out_of_range@40: ..."},
	} {
		r := catalogOf(row.recording).Recordings.Get(1)
		goal, err := PlanAttach(r, quorumOf("a b c"), stagedOf(row.before), row.to)
		expectRow(t, row.sentence, answerOf(fmt.Sprintf("%+v", goal), err), row.want)
	}
}

func TestNextAttachDownTo25(t *testing.T) {
	const ready, unchecked = "a:staged=30+20 b:staged=30+20", "unavailable: a majority has not finished checking ..."
	const again, attach = "{Unfinished:true Start:0}", "{Unfinished:false Start:20}"
	for _, row := range []struct{ sentence, before, after, want string }{
		{"the new start is that of the segment with the position", "a b", ready, attach},
		{"however much more is staged", "a b", "a:staged=30+20+10 b:staged=30+20", attach},
		{"members that are getting on have another turn", "a b", "a:staged=30 b", again},
		{"even if they are a minority", "a b c", ready + " c:staged=30", again},
		{"a minority that gets nowhere is left behind", ready + " c", ready + " c:problem=damaged", attach},
		{"the leader never is", "a b:staged=20 c:staged=20", "a b:staged=20 c:staged=20", unchecked},
		{"a problem is passed on", "a b", "a:problem=not_found b", "not_found: a cannot"},
		{"a bad file says more than a missing one",
			"a b c", "a:problem=not_found b:problem=damaged c:problem=not_found", "damaged: b cannot"},
		{"with what could be attached instead", "a:staged=30 b", "a:staged=30,problem=damaged b",
			"damaged: a cannot, or attach only from position 30 on"},
		{"no problem is final while a member is silent", "a b", "a:problem=not_found", unchecked},
	} {
		r := catalogOf("stopped:detached=40").Recordings.Get(1)
		turn, err := NextAttach(r, quorumOf("a b c"), 25, stagedOf(row.before), stagedOf(row.after))
		expectRow(t, row.sentence, answerOf(fmt.Sprintf("%+v", turn), err), row.want)
	}
}

func TestAnAttachThatAnotherHasOvertakenIsTriedAgain(t *testing.T) {
	nothingLeft := StageReports{"a": {Reached: 20}}
	r := catalogOf("stopped:detached=40").Recordings.Get(1)
	got := answerOf(NextAttach(r, quorumOf("a"), 25, nothingLeft, nothingLeft))
	expectRow(t, "the leader is there with nothing staged", got, "unavailable: the start of recording 1 has moved ...")
}
