package rules

import (
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// ledByA is a recording whose last span began at position 100.
func ledByA(voters string) *catalog.Recording {
	last := catalog.Span{ID: 2, First: 100, Leader: "a", Voters: members(voters)}
	return &catalog.Recording{Start: 10, Spans: []catalog.Span{{ID: 1}, last}}
}

func trusted(member catalog.MemberID, end batch.Position) Tail { return Tail{Member: member, End: end} }

func suspect(member catalog.MemberID, end batch.Position, damage ...batch.Position) Tail {
	return Tail{Member: member, End: end, Suspect: true, Damage: damage}
}

func unsure(member catalog.MemberID, end batch.Position) Tail {
	return Tail{Member: member, End: end, Suspect: true, Unsure: true}
}

func TestTarget(t *testing.T) {
	for _, test := range []struct {
		name, voters string
		tails        []Tail
		target       batch.Position
		certain      bool
	}{
		{"nobody answers", "abc", nil, 100, false},
		{"the longest tail wins", "abc", []Tail{trusted("a", 150), trusted("b", 170), trusted("c", 120)}, 170, true},
		{"two followers of three", "abc", []Tail{trusted("b", 150), trusted("c", 120)}, 150, true},
		{"one follower of three", "abc", []Tail{trusted("b", 150)}, 150, false},
		{"the leader alone", "abc", []Tail{trusted("a", 150)}, 150, true},
		{"a suspect follower is no witness", "abc", []Tail{suspect("b", 110), trusted("c", 120)}, 120, false},
		{"a suspect leader is no witness", "abc", []Tail{suspect("a", 150), trusted("c", 120)}, 150, false},
		{"two followers make up for a suspect leader", "abc",
			[]Tail{suspect("a", 0), trusted("b", 150), trusted("c", 120)}, 150, true},
		{"a suspect's longer tail is kept", "abc", []Tail{trusted("a", 150), suspect("b", 170)}, 170, true},
		{"damage beyond every commit ends a tail", "abc",
			[]Tail{suspect("a", 150, 110, 130, 140), trusted("b", 130), trusted("c", 120)}, 130, true},
		{"and so does damage beyond the leader's end", "abc", []Tail{trusted("a", 130), suspect("b", 150, 140)}, 140, true},
		{"but not another's intact one", "abc",
			[]Tail{suspect("a", 150, 130), trusted("b", 130), trusted("c", 120), trusted("d", 145)}, 145, true},
		{"damage that a silent voter may have acknowledged ends nothing", "abc",
			[]Tail{suspect("a", 150, 130), trusted("b", 120)}, 150, false},
		{"nor does damage that an unsure one may have", "abc",
			[]Tail{suspect("a", 150, 130), trusted("b", 120), unsure("c", 120)}, 150, false},
		{"nor damage that a peer can repair", "abc",
			[]Tail{suspect("a", 150, 130), trusted("b", 140), trusted("c", 120)}, 150, true},
		{"all lost power", "abc", []Tail{suspect("a", 150), suspect("b", 150), suspect("c", 150)}, 150, false},
		{"never below the span's first position", "abc", []Tail{trusted("b", 40), trusted("c", 60)}, 100, true},
		{"a newcomer's tail counts, and its word does not", "abc",
			[]Tail{trusted("b", 120), trusted("d", 150)}, 150, false},
		{"the follower of two", "ab", []Tail{trusted("b", 120)}, 120, true},
		{"two followers of four", "abcd", []Tail{trusted("b", 120), trusted("c", 130)}, 130, true},
		{"one follower of four", "abcd", []Tail{trusted("b", 120), suspect("c", 130)}, 130, false},
		{"three followers of five", "abcde",
			[]Tail{trusted("b", 120), trusted("c", 130), trusted("d", 110)}, 130, true},
		{"two followers of five", "abcde", []Tail{trusted("b", 120), trusted("c", 130)}, 130, false},
		{"all have torn tails", "abc", []Tail{unsure("a", 150), unsure("b", 140), unsure("c", 160)}, 160, true},
		{"an unsure member is no witness while one is silent", "abc",
			[]Tail{unsure("b", 110), trusted("c", 120)}, 120, false},
		{"nor beside a suspect one", "abc", []Tail{suspect("a", 110), unsure("b", 110), trusted("c", 120)}, 120, false},
		{"a single node with a torn tail", "a", []Tail{unsure("a", 120)}, 120, true},
		{"a single node", "a", []Tail{trusted("a", 120)}, 120, true},
		{"a single node that lost power", "a", []Tail{suspect("a", 120)}, 120, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			target, certain := Target(ledByA(test.voters), test.tails)
			if target != test.target || certain != test.certain {
				t.Errorf("got %d, certain %v; want %d, certain %v", target, certain, test.target, test.certain)
			}
		})
	}
}

// Every way for up to five voters to hold a commit, and to be trusted, suspect, damaged or silent afterwards.
func TestACertainChoiceNeverDropsACommit(t *testing.T) {
	const before, committed = 120, 150
	for size := 1; size <= 5; size++ {
		r := ledByA("abcde"[:size])
		var fates func(tails []Tail, next, holders int)
		fates = func(tails []Tail, next, holders int) {
			if next == size {
				target, certain := Target(r, tails)
				if holders >= Majority(size) && certain && target < committed {
					t.Fatalf("of %d voters, %v gave a certain %d", size, tails, target)
				}
				return
			}
			voter, tails := r.LastSpan().Voters[next], slices.Clip(tails)
			fates(append(tails, trusted(voter, committed)), next+1, holders+1)
			fates(append(tails, suspect(voter, before)), next+1, holders+1)
			fates(append(tails, suspect(voter, committed, before)), next+1, holders+1)
			fates(tails, next+1, holders+1)
			if voter != r.LastSpan().Leader { // which holds whatever it commits
				fates(append(tails, trusted(voter, before)), next+1, holders)
			}
		}
		fates(nil, 0, 0)
	}
}

func TestUnheardNamesTheSilentAndTheSuspect(t *testing.T) {
	r := ledByA("abc")
	got := Unheard(r, []Tail{trusted("b", 120), suspect("c", 120), trusted("d", 120)})
	if !slices.Equal(got, members("ac")) {
		t.Errorf("got %v", got)
	}
	if voters := r.LastSpan().Voters; !slices.Equal(voters, members("abc")) {
		t.Errorf("the catalog's voters became %v", voters)
	}
}

func TestSalvage(t *testing.T) {
	for _, test := range []struct {
		name  string
		tails []Tail
		want  batch.Position
	}{
		{"the longest tail, whoever has it", []Tail{suspect("a", 120), suspect("b", 150), suspect("c", 110)}, 150},
		{"a learner's too", []Tail{suspect("a", 120), suspect("b", 120), trusted("d", 150)}, 150},
		{"below the last span", []Tail{suspect("a", 40), suspect("b", 60)}, 60},
		{"never below the recording's start", []Tail{suspect("a", 0), suspect("b", 0)}, 10},
		{"damage in the only copy ends it", []Tail{suspect("a", 120), suspect("b", 150, 130, 140)}, 130},
		{"damage just where the copy would begin", []Tail{suspect("a", 120), suspect("b", 150, 120)}, 120},
		{"damage in what needs no copy is passed over", []Tail{suspect("a", 120), suspect("b", 150, 50)}, 150},
		{"damage in every copy costs nothing more",
			[]Tail{suspect("a", 150, 130), suspect("b", 150, 130), suspect("c", 150, 130)}, 150},
		{"an intact shorter tail beats a damaged longer one",
			[]Tail{suspect("a", 110), suspect("b", 150, 120), suspect("c", 140)}, 140},
		{"the leader's damage stands in the way of a majority", []Tail{suspect("a", 150, 130), suspect("b", 120)}, 130},
	} {
		t.Run(test.name, func(t *testing.T) {
			if got := Salvage(ledByA("abc"), test.tails, Quorum{"a", members("abc")}); got != test.want {
				t.Errorf("got %d, want %d", got, test.want)
			}
		})
	}
}
