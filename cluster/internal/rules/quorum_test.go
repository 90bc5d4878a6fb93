package rules

import (
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

func TestAMajorityIsMoreThanHalf(t *testing.T) {
	for voters, want := range map[int]int{1: 1, 2: 2, 3: 2, 4: 3, 5: 3, 6: 4, 7: 4} {
		if Majority(voters) != want || !IsMajority(want, voters) || IsMajority(want-1, voters) {
			t.Errorf("a majority of %d voters should begin at %d, and Majority says %d", voters, want, Majority(voters))
		}
	}
}

func TestACopyIsDoneOnceTheLeaderAndAMajorityHoldIt(t *testing.T) {
	for _, row := range []struct {
		sentence string
		reached  Reached
		end      batch.Position
		want     string
	}{
		{"the leader and one follower of two are enough", Reached{"a": 5, "b": 5}, 5, "true"},
		{"the leader alone is not", Reached{"a": 5, "b": 4, "c": 4}, 5, "false"},
		{"a learner does not count", Reached{"a": 5, "learner": 5}, 5, "false"},
		{"a majority without the leader will not do", Reached{"a": 4, "b": 5, "c": 5}, 5, "false"},
		{"a silent member does not even hold an empty recording", Reached{"a": 0}, 0, "false"},
	} {
		expectRow(t, row.sentence, quorumOf("a b c").HoldsUpTo(row.reached, row.end), row.want)
	}
}

func TestHeldByMajority(t *testing.T) {
	for _, test := range []struct {
		ends   []batch.Position
		voters int
		want   batch.Position
	}{
		{[]batch.Position{7}, 1, 7},
		{[]batch.Position{7, 5}, 2, 5},
		{[]batch.Position{7}, 3, 0},
		{[]batch.Position{7, 5}, 3, 5},
		{[]batch.Position{3, 7, 5}, 3, 5},
		{[]batch.Position{3, 9, 7, 5}, 4, 5},
		{[]batch.Position{9, 3, 7}, 5, 3},
	} {
		if got := HeldByMajority(slices.Clone(test.ends), test.voters); got != test.want {
			t.Errorf("%v of %d voters: got %d, want %d", test.ends, test.voters, got, test.want)
		}
	}
}

func TestHowFarTheLeaderAndAMajorityHaveGot(t *testing.T) {
	quorum := Quorum{Leader: "a", Voters: []catalog.MemberID{"a", "b", "c"}}
	for want, reached := range map[batch.Position]Reached{
		0: {"a": 9},
		3: {"a": 3, "b": 8, "c": 9},
		5: {"a": 9, "b": 5, "c": 1},
	} {
		if got := quorum.HeldUpTo(reached); got != want {
			t.Errorf("with %v: got %d, want %d", reached, got, want)
		}
	}
}
