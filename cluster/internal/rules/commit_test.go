package rules

import (
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

func TestWhatALeaderCommits(t *testing.T) {
	type holding = []batch.Position
	for _, test := range []struct {
		name             string
		previous, leader batch.Position
		voters           holding
		want             batch.Position
	}{
		{"a single node commits what it holds", 0, 7, holding{7}, 7},
		{"the leader alone is no majority", 0, 7, holding{7, 0, 0}, 0},
		{"the faster follower sets the pace", 0, 9, holding{9, 3, 7}, 7},
		{"followers ahead of the leader's disk wait for it", 0, 5, holding{5, 9, 9}, 5},
		{"two voters must both hold it", 0, 9, holding{9, 4}, 4},
		{"half of four is no majority", 0, 9, holding{9, 9, 4, 2}, 4},
		{"three of five", 0, 9, holding{9, 1, 8, 2, 6}, 6},
		{"a leader that is no voter does not count", 0, 9, holding{9, 3, 2}, 3},
		{"a leader that is no voter must still hold it", 0, 4, holding{9, 9, 9}, 4},
		{"it never goes back, though no follower has spoken in this span", 100, 100, holding{100, 0, 0}, 100},
	} {
		if got := Commit(test.previous, test.leader, test.voters); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}

func TestCommitAllocatesNothing(t *testing.T) {
	voters := []batch.Position{9, 1, 8, 2, 6}
	if allocations := testing.AllocsPerRun(10, func() { Commit(0, 9, voters) }); allocations != 0 {
		t.Errorf("%v allocations a call", allocations)
	}
}

func TestWhatANewCatalogLeavesOfACommitPosition(t *testing.T) {
	active := ledByA("abc") // the last span begins at 100
	trimmed := ledByA("abc")
	trimmed.Start = 180
	for _, test := range []struct {
		name      string
		previous  batch.Position
		recording *catalog.Recording
		newSpan   bool
		want      batch.Position
	}{
		{"it stands within its span", 150, active, false, 150},
		{"a new span commits all before it", 40, active, true, 100},
		{"it counts for nothing in a new span", 150, active, true, 100},
		{"what was purged from the front was committed", 150, trimmed, false, 180},
		{"a stop commits everything", 150, stoppedAt(200), false, 200},
		{"a truncation takes it back", 200, stoppedAt(120), false, 120},
	} {
		if got := CommitAfterCatalog(test.previous, test.recording, test.newSpan); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}

func TestMayVouch(t *testing.T) {
	cases := map[string]struct {
		change func(*Vouching)
		want   bool
	}{
		"three voters":           {func(*Vouching) {}, true},
		"two voters":             {func(in *Vouching) { in.Voters, in.Attached = 2, 1 }, true},
		"four voters":            {func(in *Vouching) { in.Voters, in.Attached = 4, 3 }, false},
		"a leader with no vote":  {func(in *Vouching) { in.LeaderVotes = false }, false},
		"a voter is away":        {func(in *Vouching) { in.Attached = 1 }, false},
		"no reader waits":        {func(in *Vouching) { in.Watched = false }, false},
		"held only after a sync": {func(in *Vouching) { in.SyncLevel = catalog.SyncNone + 1 }, false},
		"commits are slow":       {func(in *Vouching) { in.OldestWait = time.Second }, false},
	}
	for name, c := range cases {
		in := Vouching{Voters: 3, LeaderVotes: true, Attached: 2, Watched: true}
		c.change(&in)
		if got := MayVouch(in); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
