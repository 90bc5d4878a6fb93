package rules

import (
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Recording 1 of these has detached segments, which begin at positions 0 and 20.
const someDetached = "running:detached=40 stopped"

func tellStep(step Step) string {
	return string(step.Action) + prefixed(" ", string(step.Member.ID)) + prefixed(" for ", step.WaitingFor)
}

func TestNextChange(t *testing.T) {
	fenced := func(p *ChangeProgress) { p.AnyFenced = true }
	unsteady := func(p *ChangeProgress) { p.NewcomerSteady = false }
	checking := func(p *ChangeProgress) { p.CheckingOwnCopy = true }
	oldEpoch := func(p *ChangeProgress) { p.Quorum = quorumOf("a b c") }
	for _, row := range []struct {
		sentence, change, seats, up string
		progress                    func(*ChangeProgress)
		want                        string
	}{
		{"an epoch ends once the voters are not its own", "+d", "a b c d", "a b c d", oldEpoch, "reopen"},
		{"a newcomer is added even during a takeover", "+d", "a b c", "a b c", fenced, "add d"},
		{"no vote changes during a takeover",
			"+d", "a b c (d)", "a b c d", fenced, "wait for every active recording to start"},
		{"nor does a former voter lose its seat", "-c", "a b (c)", "a b", fenced, "wait for every active ..."},
		{"a newcomer must be steady", "+d", "a b c (d)", "a b c d", unsteady, "wait for d to catch up"},
		{"a dead member keeps its vote until then", "+d -c", "a b c (d)", "a b d", unsteady, "wait for d to catch up"},
		{"three of four voters allow a promotion", "+d", "a b c (d)", "a b d", nil, "promote d"},
		{"two of four do not", "+d", "a b c (d)", "a d", nil, "wait for a majority of the new voters to be up"},
		{"a report from before the newest entry does not count",
			"+d", "a b c (d)", "a b:entry=19 d", nil, "wait for a majority of the new voters to be up"},
		{"a stopped recording must be on a majority of the new voters",
			"-c", "a b c", "a b:behind,in=2 c", nil, "wait for a majority of the new voters to hold recording 2"},
		{"a member that lacks more than it lists counts for no recording",
			"-c", "a b c", "a b:unlisted=1 c", nil, "wait for a majority of the new voters to catch up"},
		{"the others may do without it", "-d", "a b c d", "a b c:unlisted=1 d", nil, "demote d"},
		{"two holders of three are a majority", "-d", "a b c d", "a b:held=100 c:behind d", nil, "demote d"},
		{"a damaged copy does not count", "-c", "a b c", "a b:damage=7 c", nil, "wait for ... to hold recording 1"},
		{"each recording may have a majority of its own",
			"-d", "a b c d", "a b:behind,in=1 c:behind,in=2 d", nil, "demote d"},
		{"a dead member keeps its vote while the others lack something",
			"+d -c", "a b c (d)", "a b:behind d", nil, "wait for a majority of the new voters to hold recording 1"},
		{"a leader reads its copy before that becomes the only one",
			"-b", "a b", "a b", checking, "wait for a to check its copy, which will be the only one"},
		{"a former voter stays while the others can still copy from it",
			"-c", "a b (c)", "a b:behind,in=2 c", nil, "wait for a majority of the new voters to hold recording 2"},
		{"one that is down is of no help", "-c", "a b (c)", "a b:behind,in=2", nil, "remove c"},
		{"the learner of an abandoned change goes first", "+e", "a b c (d) (e)", "a b c e", nil, "remove d"},
	} {
		progress := ChangeProgress{Quorum: quorumOf(row.seats), NewcomerSteady: true}
		if row.progress != nil {
			row.progress(&progress)
		}
		m := scene{seats: row.seats, up: row.up, change: row.change}.members()
		expectRow(t, row.sentence, tellStep(NextChange(m, progress)), row.want)
	}
}

// carryOut takes the steps of a change until it finishes or waits, and returns them.
func carryOut(m *Members) string {
	var told []string
	leader := catalog.MemberID("a")
	for len(told) < 10 {
		quorum := Quorum{Leader: leader, Voters: m.voters()}
		step := NextChange(*m, ChangeProgress{Quorum: quorum, NewcomerSteady: true})
		told = append(told, tellStep(step))
		switch step.Action {
		case Add:
			m.Seats = append(m.Seats, step.Member)
		case Promote, Demote:
			m.Seats[slices.Index(m.Seats, step.Member)].Voter = step.Action == Promote
		case Remove:
			m.Seats = m.Seats.Without(step.Member.ID)
		case HandOver:
			leader = Heirs(m.Seats.Voters(), leader, m.Catalog.Change)[0].ID
		default:
			return strings.Join(told, ", ")
		}
	}
	return "no end after " + strings.Join(told, ", ")
}

func TestAChangeFromBeginningToEnd(t *testing.T) {
	for _, row := range []struct{ sentence, change, up, want string }{
		{"a member joins", "+d", "a b c d", "add d, promote d, finish"},
		{"a member leaves", "-c", "a b c", "demote c, remove c, finish"},
		{"a live member is replaced, and votes until its heir does",
			"+d -c", "a b c d", "add d, promote d, demote c, remove c, finish"},
		{"a dead member is replaced, and goes before its heir votes",
			"+d -c", "a b d", "add d, demote c, remove c, promote d, finish"},
		{"the leader is replaced, and leaves the last steps to another",
			"+d -a", "a b c d", "add d, promote d, hand over, demote a, remove a, finish"},
		{"a wiped member takes its own seat", "+c.2 -c", "a b c.2", "add c.2, demote c, remove c, promote c.2, finish"},
	} {
		m := scene{seats: "a b c", up: row.up, change: row.change}.members()
		expectRow(t, row.sentence, carryOut(&m), row.want)
	}
}

func TestAReplacementLeavesNoDetachedSegmentBehind(t *testing.T) {
	const (
		onlyC  = "wait for an operator, since only c has the detached segments of recording 1; attach them, ..."
		maybeC = "wait for an operator, since c does not answer, ... run \"clusterctl segments delete-detached 1\""
	)
	for _, row := range []struct{ sentence, seats, up, detached, want string }{
		{"a live member goes if others have its segments between them",
			"a b c", "a b c d", "a:has=0 b:has=20 c:has=0+20 d", "add d, promote d, demote c, remove c, finish"},
		{"or if they have been moved out of its folder", "a b c", "a b c d", "a b c d", "add d, ..., finish"},
		{"it keeps its vote while it alone has one", "a b c", "a b c d", "a:has=20 b c:has=0+20 d", "add d, " + onlyC},
		{"or while it does not say what it has", "a b c", "a b c d", "a b d", "add d, " + maybeC},
		{"a dead member goes if another has the oldest segment",
			"a b c", "a b d", "a:has=0+20 b d", "add d, demote c, remove c, promote d, finish"},
		{"otherwise it gives up its vote and keeps its seat",
			"a b c", "a b d", "a:has=20 b d", "add d, demote c, promote d, " + maybeC},
		{"coming back without its vote, it does not keep the newcomer from voting",
			"a b (c) (d)", "a b c d", "a b c:has=0 d", "promote d, " + onlyC},
		{"once it has no seat there is nothing to wait for", "a b d", "a b d", "a b d", "finish"},
	} {
		s := scene{seats: row.seats, up: row.up, change: "+d -c", recordings: someDetached, detached: row.detached}
		m := s.members()
		expectRow(t, row.sentence, carryOut(&m), row.want)
	}
}

func TestEachStretchOfDetachedSegmentsNeedsAHolder(t *testing.T) {
	for _, row := range []struct{ sentence, detached, want string }{
		{"another member has the oldest of both", "a:has=0+30 b", "-c"},
		{"another member has only the first", "a:has=0 b", "conflict: c does not answer, ..."},
	} {
		m := scene{seats: "a b c", up: "a b", recordings: someDetached, detached: row.detached}.members()
		alter(m.Catalog, 1, func(r *catalog.Recording) { r.Expired = []catalog.Range{{First: 20, End: 30}} })
		expectRow(t, row.sentence, verdictOf(JudgeRemoval(m, "c")), row.want)
	}
}

func TestASecondFailureWhileASeatIsKeptForItsFiles(t *testing.T) {
	const wayOut = `d is replacing c; that waits for an operator, since ... "clusterctl segments delete-detached 1"`
	m := scene{seats: "a b c", up: "a b d", change: "+d -c", recordings: someDetached, detached: "a b d"}.members()
	expectRow(t, "dead c is replaced", carryOut(&m), "add d, demote c, promote d, wait for an operator, ...")

	m.Reports = reportsOf("a d")
	heir := joinOf("e:replace=b")
	expectRow(t, "b dies, and its heir is told why", verdictOf(JudgeJoin(m, heir)), "unavailable: ..."+wayOut)
	expectRow(t, "as is an operator who removes b", verdictOf(JudgeRemoval(m, "b")), "conflict: ..."+wayOut)
	expectRow(t, "calling the change off is no way round", verdictOf(JudgeRemoval(m, "d")), "conflict: ..."+wayOut)

	deletion := catalog.Mutation{Epoch: thisEpoch, Recording: 1, DeleteDetached: true}
	var err error
	m.Catalog, _, err = m.Catalog.Apply(newestEntry+1, deletion)
	if err != nil {
		t.Fatal(err)
	}
	expectRow(t, "the operator gives the segments up", carryOut(&m), "remove c, finish")
	m.Catalog.Change = nil
	expectRow(t, "and b's heir has its turn", verdictOf(JudgeJoin(m, heir)), "+e -b")
}

func TestWhenANewcomerIsCurrent(t *testing.T) {
	for _, row := range []struct {
		sentence, up string
		enrolled     bool
		format       catalog.Format
		want         string
	}{
		{"it holds everything and follows", "d", true, catalog.Format2, "true"},
		{"it is down", "a", true, catalog.Format2, "false"},
		{"it lacks messages", "d:behind", true, catalog.Format2, "false"},
		{"it follows nobody", "d:adrift", true, catalog.Format2, "false"},
		{"it may not know of every recording", "d:entry=19", true, catalog.Format2, "false"},
		{"its certificate is not on record", "d", false, catalog.Format2, "false"},
		{"format 1 keeps no such record", "d", false, catalog.Format1, "true"},
	} {
		m := scene{up: row.up, change: "+d"}.members()
		m.Catalog.RaisedTo = row.format
		if row.enrolled {
			m.Catalog.Members = map[catalog.MemberID]catalog.Enrolment{"d": {}}
		}
		expectRow(t, row.sentence, NewcomerCurrent(m.Catalog, m.Reports), row.want)
	}
}

func TestLeavesOnlyTheLeader(t *testing.T) {
	for _, row := range []struct{ sentence, seats, change, want string }{
		{"the other of two leaves", "a b", "-b", "true"},
		{"the leader of two leaves", "a b", "-a", "false"},
		{"one of three leaves", "a b c", "-c", "false"},
		{"the other of two is replaced", "a b", "+c -b", "false"},
		{"a single node's learner leaves", "a (b)", "-b", "false"},
	} {
		expectRow(t, row.sentence, LeavesOnlyTheLeader(quorumOf(row.seats), *changeOf(row.change)), row.want)
	}
}

func TestDescribeChange(t *testing.T) {
	for change, want := range map[string]string{
		"+d":      "d is joining",
		"-c":      "c is being removed",
		"+d -c":   "d is replacing c",
		"+c.2 -c": "c is rejoining as a new member",
	} {
		expectRow(t, change, DescribeChange(changeOf(change)), want)
	}
}
