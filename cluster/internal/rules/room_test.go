package rules

import (
	"testing"
	"time"
)

func TestWhetherALeaderAdmitsAnAppend(t *testing.T) {
	const roomy, full = true, false
	for _, test := range []struct {
		name   string
		leader bool
		room   Room
		want   Admission
	}{
		{"everyone has room", roomy, Room{Voters: 3, Roomy: 2}, Admitted},
		{"no follower is connected", roomy, Room{Voters: 3}, Admitted},
		{"one full follower of two", roomy, Room{Voters: 3, Roomy: 1, Full: 1}, Admitted},
		{"both followers are full", roomy, Room{Voters: 3, Full: 2}, FollowersFull},
		{"one is full and the other away", roomy, Room{Voters: 3, Full: 1}, FollowersFull},
		{"two full followers of four", roomy, Room{Voters: 5, Roomy: 2, Full: 2}, Admitted},
		{"three full followers of four", roomy, Room{Voters: 5, Roomy: 1, Full: 3}, FollowersFull},
		{"only the leader is full", full, Room{Voters: 3, Roomy: 2}, LeaderGivingWay},
		{"the leader and a follower are full", full, Room{Voters: 3, Roomy: 1, Full: 1}, LeaderFull},
		{"the leader is full and a follower away", full, Room{Voters: 3, Roomy: 1}, LeaderFull},
		{"a full single node", full, Room{Voters: 1}, LeaderFull},
	} {
		if got := Admit(test.leader, test.room); got != test.want {
			t.Errorf("%s: got admission %d, want %d", test.name, got, test.want)
		}
	}
}

func TestWhenAFullLeaderGivesWay(t *testing.T) {
	const newsAge = 300 * time.Millisecond
	for _, test := range []struct {
		name    string
		fullFor time.Duration
		room    Room
		want    bool
	}{
		{"it has room", 0, Room{Voters: 3, Roomy: 2}, false},
		{"the followers may have filled up at the same moment", newsAge, Room{Voters: 3, Roomy: 2}, false},
		{"the followers have said since that they have room", time.Second, Room{Voters: 3, Roomy: 2}, true},
		{"no majority would have room without it", time.Second, Room{Voters: 3, Roomy: 1, Full: 1}, false},
		{"a single node has nobody to give way to", time.Second, Room{Voters: 1}, false},
	} {
		if got := GivesWay(test.fullFor, newsAge, test.room); got != test.want {
			t.Errorf("%s: got %v", test.name, got)
		}
	}
}
