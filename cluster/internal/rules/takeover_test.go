package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// takeoverOf has b take over from a, with one fenced recording for each list of the survey.
func takeoverOf(seats, survey string) Takeover {
	return Takeover{
		Fenced: slices.Collect(catalogOf(strings.Repeat("fenced ", 1+strings.Count(survey, "|"))).Recordings.All()),
		Quorum: Quorum{Leader: "b", Voters: seatsOf(seats).Voters().IDs()},
		Seats:  seatsOf(seats),
		Survey: surveyOf(survey),
	}
}

func tellPlan(plan TakeoverPlan, planned bool) string {
	if !planned {
		return "no plan"
	}
	var parts []string
	for _, start := range plan.Starts {
		part := fmt.Sprintf("%d starts at %d", start.Recording.ID, start.At)
		if start.PossibleLoss {
			part += ", with a loss accepted by " + cmp.Or(start.AcceptedBy, "the policy")
		}
		parts = append(parts, part)
	}
	for id := range catalog.RecordingID(3) {
		if why, blocked := plan.Blocked[id]; blocked {
			parts = append(parts, fmt.Sprintf("%d is blocked: %s", id, why))
		}
	}
	return strings.Join(parts, "; ") + prefixed("; better led by ", string(plan.BetterLeader))
}

func TestPlanTakeover(t *testing.T) {
	const allSuspect = "a:suspect,held=130 b:suspect,held=110 c:suspect,held=120"
	standby := catalog.Standing{Role: catalog.SiteStandby}
	for _, row := range []struct {
		sentence, seats, survey string
		// stalled plans again after the stall time, with the same answers.
		stalled, operator, policy, handedOver bool
		site                                  catalog.Site
		want                                  string
	}{
		{sentence: "there is no plan without a majority", survey: "b", want: "no plan"},
		{sentence: "nor without the leader's own answer", survey: "a c", want: "no plan"},
		{sentence: "a learner makes no majority", seats: "a b c (d)", survey: "b d", want: "no plan"},
		{sentence: "the two survivors go on from the longer tail",
			survey: "b:held=120 c:held=150", want: "1 starts at 150"},
		{sentence: "a suspect survivor means waiting for the old leader",
			survey: "b:suspect,held=110 c:held=120",
			want: "1 is blocked: possible loss of acknowledged messages from position 120 on, since b lost power " +
				`or data; waiting for a, or for "clusterctl recover --accept-loss"`},
		{sentence: "silence alone blocks a recording whose voters were others",
			seats: "b d e", survey: "b d", want: "1 is blocked: ... position 100 on; waiting for a or c, or for ..."},
		{sentence: "when all have lost power there is nobody to wait for", survey: allSuspect,
			want: `1 is blocked: ... since a, b and c lost power or data; run "..." to go on from there`},
		{sentence: "a blocked recording does not hold up another",
			survey: "b:suspect c | b:held=140 c", want: "2 starts at 140; 1 is blocked: ..."},

		{sentence: "an operator may accept the loss while a member is silent", operator: true,
			survey: "b:suspect c:held=120", want: "1 starts at 120, with a loss accepted by olga"},
		{sentence: "an accepted loss may go below the last span", operator: true,
			survey: "b:suspect,held=60 c:suspect,held=70", want: "1 starts at 70, with a loss accepted by olga"},
		{sentence: "no loss is noted if the doubt has gone since it was accepted", operator: true,
			survey: "a:held=150 b:suspect c", want: "1 starts at 150"},
		{sentence: "the policy accepts a loss once all have answered", policy: true,
			survey: allSuspect, want: "1 starts at 130, with a loss accepted by the policy"},
		{sentence: "the policy waits for a silent voter", policy: true,
			survey: "b:suspect c", want: "1 is blocked: ..."},
		{sentence: "and for a learner that voted in the last span", policy: true,
			seats: "(a) b c", survey: "b:suspect c", want: "1 is blocked: ..."},
		{sentence: "but not for one that did not", policy: true,
			seats: "a b c (d)", survey: allSuspect, want: "1 starts at 130, with a loss accepted by the policy"},
		{sentence: "a standby waits for nobody, even before it has copied anything", site: catalog.Site{Standing: standby},
			survey: "b:suspect c:held=120", want: "1 starts at 120, with a loss accepted by the policy"},
		{sentence: "unless it may have messages that its source lacks",
			site: catalog.Site{Standing: standby, Rejoining: true}, survey: "b:suspect c", want: "1 is blocked: ..."},

		{sentence: "a stalled copy is blocked, and is still tried", stalled: true, survey: "b c:held=150",
			want: "1 starts at 150; 1 is blocked: messages up to position 150 ... cannot be copied to a majority..."},
		{sentence: "an operator may give up what a stalled copy cannot read", stalled: true, operator: true,
			survey: "b c:held=150,damage=130", want: "1 starts at 130, with a loss accepted by olga"},
		{sentence: "and so does the policy", stalled: true, policy: true,
			survey: "a:held=130 b c:suspect,held=150,commit=140,damage=130", want: "1 starts at 130, with a loss accepted by the policy"},
		{sentence: "damage in what was never committed ends the tail, with no loss", policy: true,
			survey: "a:suspect,held=150,damage=130 b c:held=130", want: "1 starts at 130"},
		{sentence: "unless a member knows it to be committed",
			survey: "a:suspect,held=150,commit=140,damage=130 b c:held=130", want: "1 starts at 150"},
		{sentence: "the policy gives up nothing if that leaves as much to copy", stalled: true, policy: true,
			survey: "a b c:held=150", want: "1 starts at 150; 1 is blocked: ..."},

		{sentence: "a leader that is far behind gives way to the voter with least to copy",
			survey: "a:mib=90 b c:mib=100", want: "1 starts at 100; better led by c"},
		{sentence: "what it lacks is summed over the recordings",
			survey: "a b c:mib=40 | a b c:mib=40", want: "...; better led by c"},
		{sentence: "64 MiB is not far", survey: "a:mib=64 b c:mib=64", want: "1 starts at 100"},
		{sentence: "it stays if the majority needs its copy anyway", survey: "b c:mib=100", want: "1 starts at 100"},
		{sentence: "it stays if it was handed leadership", handedOver: true,
			survey: "a:mib=100 b c:mib=100", want: "1 starts at 100"},
		{sentence: "a learner is no better leader",
			seats: "a b c (d)", survey: "a b c d:mib=100", want: "1 starts at 100"},
	} {
		takeover := takeoverOf(cmp.Or(row.seats, "a b c"), row.survey)
		takeover.ContinueOnLoss = row.policy
		takeover.Site = row.site
		takeover.WasHandedOver = row.handedOver
		if row.operator {
			takeover.Accepted = map[catalog.RecordingID]string{1: "olga"}
		}
		if row.stalled {
			first, _ := PlanTakeover(takeover)
			takeover.Progress = first.Progress
			takeover.Now = takeover.Now.Add(StallTime + time.Millisecond)
		}
		expectRow(t, row.sentence, tellPlan(PlanTakeover(takeover)), row.want)
	}
}

func TestASlowCopyIsNotAStalledOne(t *testing.T) {
	const going, stalled = "1 starts at 150", "1 starts at 150; 1 is blocked: ... cannot be copied ..."
	var progress map[catalog.RecordingID]CopyProgress
	for _, turn := range []struct {
		second                 int64
		sentence, survey, want string
	}{
		{0, "the end is in doubt", "b:suspect c:held=150", "1 is blocked: possible loss ..."},
		{60, "and stays so for a minute", "b:suspect c:held=150", "1 is blocked: possible loss ..."},
		{61, "which does not count against the copy", "b c:held=150", going},
		{63, "the copy gets nowhere for the stall time", "b c:held=150", going},
		{64, "and then for longer", "b c:held=150", stalled},
		{65, "one message more unblocks it", "b:held=101 c:held=150", going},
		{68, "and gives it the stall time afresh", "b:held=101 c:held=150", going},
	} {
		takeover := takeoverOf("a b c", turn.survey)
		takeover.Now = time.Unix(turn.second, 0)
		takeover.Progress = progress
		plan, planned := PlanTakeover(takeover)
		progress = plan.Progress
		expectRow(t, turn.sentence, tellPlan(plan, planned), turn.want)
	}
}

func TestWhatAStartAsksFor(t *testing.T) {
	takeover := takeoverOf("a b c", "a:held=0 b:held=150,damage=50 c:held=140,damage=120")
	plan, _ := PlanTakeover(takeover)
	start := plan.Starts[0]
	want, reached := start.Want()
	expectRow(t, "the copy goes up to the start, from those who have anything",
		fmt.Sprintf("%+v", want), "{Recording:1 End:150 Synced:false Holders:[b c]}")
	expectRow(t, "a copy counts up to its first damage in the last span", reached, "map[a:0 b:150 c:120]")
	expectRow(t, "the span names the one that it was chosen after",
		fmt.Sprintf("%+v", start.Span()), "{Recording:1 First:150 After:5 AcceptLoss:false}")
	start.PossibleLoss = true
	expectRow(t, "a possible loss goes into the catalog", start.Span().AcceptLoss, "true")
}

func TestWhenASurveyWaitsForMoreAnswers(t *testing.T) {
	for _, row := range []struct{ sentence, survey, want string }{
		{"two trusted followers settle it", "b:held=120 c:held=150", "false"},
		{"the end is in doubt", "b:suspect c", "true"},
		{"the only copy up to the end is damaged", "b c:held=150,damage=130", "true"},
		{"nobody has reached the last span", "b:held=60 c:held=70", "true"},
		{"somebody would have to copy a great deal", "b c:mib=65", "true"},
		{"much data is no reason if all have it", "b:mib=500 c:mib=564", "false"},
	} {
		expectRow(t, row.sentence, surveyOf(row.survey).WantsMore(catalogOf("fenced").Recordings.Get(1)), row.want)
	}
}

func TestOnlyActiveRecordingsOfEarlierEpochsAreFenced(t *testing.T) {
	var ids []catalog.RecordingID
	for _, r := range Fenced(catalogOf("running fenced stopped fenced")) {
		ids = append(ids, r.ID)
	}
	expectRow(t, "of a running, a fenced, a stopped and a fenced one", ids, "[2 4]")
}

func TestATakeoverGivesUpNothingThatTheColdStoreStillSends(t *testing.T) {
	const waiting = "1 is blocked: ... positions ... to 150 back from the cold store..."
	var progress map[catalog.RecordingID]CopyProgress
	for _, turn := range []struct {
		second                 int64
		sentence, survey, want string
	}{
		{0, "all have lost their ends", "a:suspect b:suspect c:suspect", waiting},
		{20, "the store is slow", "a:suspect b:suspect c:suspect", waiting},
		{30, "it sends some", "a:suspect,held=120 b:suspect c:suspect", waiting},
		{51, "and then no more", "a:suspect,held=120 b:suspect c:suspect", "1 starts at 120, with a loss ..."},
		{52, "or else all", "a:suspect,held=150 b:suspect c:suspect", "1 starts at 150, with a loss ..."},
		{53, "members that know of no loss fetch it too", "a b c", "1 starts at 150"},
	} {
		takeover := takeoverOf("a b c", turn.survey)
		takeover.Fenced[0].Cold.End = 150
		takeover.ContinueOnLoss, takeover.Progress, takeover.Now = true, progress, time.Unix(turn.second, 0)
		plan, planned := PlanTakeover(takeover)
		progress = plan.Progress
		expectRow(t, turn.sentence, tellPlan(plan, planned), turn.want)
	}
}
