package rules

import (
	"fmt"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

func TestHeirs(t *testing.T) {
	for _, row := range []struct{ sentence, change, want string }{
		{"every other voter may take over", "", "[b c]"},
		{"except one that is leaving", "+d -b", "[c]"},
	} {
		expectRow(t, row.sentence, Heirs(seatsOf("a b c"), "a", changeOf(row.change)).IDs(), row.want)
	}
}

func TestSuccessor(t *testing.T) {
	for _, row := range []struct{ sentence, heirs, want string }{
		{"a current heir beats one that holds more", "b:behind,mib=9 c:mib=1", "c, current: true"},
		{"otherwise the one that holds most is best", "b:behind,mib=1 c:behind,mib=9 d:behind", "c, current: false"},
		{"one that holds nothing is better than none", "b:behind", "b, current: false"},
		{"a damaged copy is not current", "b:damage=5 c", "c, current: true"},
		{"one that is stopping or has no room is passed over", "b:stopping c:full d:behind", "d, current: false"},
		{"even if that leaves nobody", "b:stopping c:full", ", current: false"},
	} {
		best, current := Successor(reportsOf(row.heirs))
		expectRow(t, row.sentence, fmt.Sprintf("%s, current: %t", best, current), row.want)
	}
}

func TestCandidate(t *testing.T) {
	for _, row := range []struct {
		sentence    string
		voters      int
		pongs, want string
	}{
		{"the survivor with the longer log stands", 3, "b:gone,entry=7 c:gone,entry=8", "c"},
		{"a later term beats a longer log", 3, "b:gone,entry=9,of=2 c:gone,entry=8", "c"},
		{"of equals, the first by id", 3, "b:gone c:gone", "b"},
		{"one witness of three is not enough", 3, "b:gone", ""},
		{"one that still reaches the leader is no witness", 3, "b:gone c", ""},
		{"and no candidate either", 5, "b:entry=9 c:gone d:gone e:gone", "c"},
		{"a complaint counts like a closed port", 3, "b:complains c:gone", "b"},
		{"but not alone", 3, "b:complains c", ""},
		{"of equals, one that is not sick", 3, "b:complains,sick c:complains", "c"},
		{"a sick one stands if only it can win", 3, "b:gone,sick,entry=9 c:gone", "b"},
		{"of equals, one that is not standing in vain already", 3, "b:complains c:complains,led", "c"},
		{"one that is stuck in an old term stops nobody", 5, "b:term=1 c:gone d:gone e:gone", "c"},
		{"and is no witness", 3, "b:gone,term=1 c:gone", ""},
		{"unless its disk works", 3, "b:complains,votes,term=1 c:complains", "c"},
		{"nobody stands once an election is under way", 5, "b:gone c:gone d:gone e:term=4", ""},
		{"even if its candidate has yet to store the new term", 3, "b:complains,stands c:complains,led", ""},
	} {
		pongs := map[catalog.MemberID]api.Pong{}
		for _, w := range wordsOf(row.pongs, "gone complains votes sick stands led term entry of") {
			state := raftstate.State{
				Term:      raftstate.Term(w.number("term", thisTerm)),
				LastTerm:  raftstate.Term(w.number("of", thisTerm)),
				LastIndex: catalog.Index(w.number("entry", 1)),
			}
			if w.is("led") {
				state.Leader.ID = "a"
			}
			pongs[w.id()] = api.Pong{
				State: state, Gone: w.is("gone"), Complains: w.is("complains"), CanVote: w.is("votes"),
				Sick: w.is("sick"), Stands: w.is("stands"),
			}
		}
		expectRow(t, row.sentence, Candidate(row.voters, thisTerm, pongs), row.want)
	}
}

func TestUnanimous(t *testing.T) {
	complaint := api.Pong{Complains: true}
	if !Unanimous(map[catalog.MemberID]api.Pong{"b": complaint, "c": complaint}) {
		t.Error("two complaints of two are not unanimous")
	}
	if Unanimous(map[catalog.MemberID]api.Pong{"b": complaint, "c": complaint, "d": {}}) {
		t.Error("two complaints of three are unanimous")
	}
}

func TestConfirmedLeader(t *testing.T) {
	for _, row := range []struct{ sentence, up, want string }{
		{"a majority is in the claimant's term", "a:leads=10 b", "a"},
		{"nobody claims to lead", "a b c", ""},
		{"a leader that is alone is not believed", "a:leads=10", ""},
		{"a learner does not back it", "a:leads=10 d", ""},
		{"a deposed leader does not know yet", "a:leads=4,term=2 b:leads=10 c", "b"},
	} {
		expectRow(t, row.sentence, ConfirmedLeader(seatsOf("a b c (d)"), reportsOf(row.up)), row.want)
	}
}

func TestSources(t *testing.T) {
	for _, row := range []struct{ sentence, others, change, want string }{
		{"the leader comes last", "a b c", "", "b c a "},
		{"those who come or go are between", "a b (d) c", "+d -b", "c b d a "},
		{"a leader that is leaving is still last", "a (d) b", "+d -a", "b d a "},
	} {
		got := ""
		for _, source := range Sources(seatsOf(row.others), "a", changeOf(row.change)) {
			got += string(source.ID) + " "
		}
		expectRow(t, row.sentence, got, row.want)
	}
}
