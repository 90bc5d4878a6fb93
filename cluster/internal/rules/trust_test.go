package rules

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// stoppedAt is ledByA, stopped.
func stoppedAt(stop batch.Position) *catalog.Recording {
	r := ledByA("abc")
	r.Stopped = true
	r.Stop = stop
	return r
}

func TestWhenASuspectIsTrustedAgain(t *testing.T) {
	const unsaid = catalog.Unbounded
	active := ledByA("abc") // the last span begins at 100
	stopped := stoppedAt(200)
	for _, test := range []struct {
		name      string
		suspicion Suspicion
		trusted   bool
	}{
		{"no leader has named its end", Suspicion{Recording: active, LeaderEnd: unsaid, Held: 500}, false},
		{"short of the leader's end", Suspicion{Recording: active, LeaderEnd: 150, Held: 149}, false},
		{"at the leader's end, synced or not", Suspicion{Recording: active, LeaderEnd: 150, Held: 150}, true},
		{"a leader that begins its span", Suspicion{Recording: active, LeaderEnd: 100, Held: 100}, true},
		{
			"damage in the last span",
			Suspicion{Recording: active, LeaderEnd: 150, Held: 150, Damaged: true, LastDamage: 100}, false,
		},
		{
			"damage in an earlier span",
			Suspicion{Recording: active, LeaderEnd: 150, Held: 150, Damaged: true, LastDamage: 99}, true,
		},
		{"stopped, short of the stop", Suspicion{Recording: stopped, LeaderEnd: 150, Held: 199, Synced: 199}, false},
		{"stopped, and not synced", Suspicion{Recording: stopped, LeaderEnd: unsaid, Held: 200, Synced: 199}, false},
		{"stopped, it needs no leader", Suspicion{Recording: stopped, LeaderEnd: unsaid, Held: 200, Synced: 200}, true},
		{
			"stopped, with damage in the last span",
			Suspicion{Recording: stopped, Held: 200, Synced: 200, Damaged: true, LastDamage: 150}, false,
		},
	} {
		if trusted := TrustedAgain(test.suspicion); trusted != test.trusted {
			t.Errorf("%s: trusted is %v", test.name, trusted)
		}
	}
}

func TestWhatATornTailDoesToAMembersStanding(t *testing.T) {
	three := ledByA("abc")
	alone := ledByA("a")
	for _, test := range []struct {
		name string
		tail TornTail
		want TearVerdict
	}{
		{"a mark says what was acknowledged", TornTail{Recording: three, Evidence: true}, TearHarmless},
		{"a mark speaks for rot too", TornTail{Recording: alone, Evidence: true, Rotten: true}, TearHarmless},
		{"an unfinished write", TornTail{Recording: three}, TearDoubtful},
		{"an unfinished write on a single node", TornTail{Recording: alone}, TearDoubtful},
		{"a hole, with other voters to ask", TornTail{Recording: three, Holed: true}, TearDoubtful},
		{"a hole, with nobody to ask", TornTail{Recording: alone, Holed: true}, TearLoses},
		{"a whole batch that has rotted", TornTail{Recording: three, Rotten: true}, TearLoses},
	} {
		if got := JudgeTear(test.tail); got != test.want {
			t.Errorf("%s: got verdict %d, want %d", test.name, got, test.want)
		}
	}
}
