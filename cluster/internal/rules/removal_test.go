package rules

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

func TestJudgeRemoval(t *testing.T) {
	const three, onlyCopy = "a b c", "conflict: c may have the only copy of recording "
	const short = "a:behind,in=2,held=60 b:behind,in=2,held=99"
	for _, row := range []struct {
		sentence string
		scene    scene
		leaving  catalog.MemberID
		want     string
	}{
		{"a live member may leave", scene{seats: three, up: three}, "c", "-c"},
		{"so may a dead one", scene{seats: three, up: "a b"}, "c", "-c"},
		{"and the leader", scene{seats: three, up: three}, "a", "-a"},
		{"the last voter may not", scene{seats: "a (b)", up: "a b"}, "a", "conflict: a is the last voter ..."},
		{"a majority of the rest must be up",
			scene{seats: three, up: "a c"}, "c", "conflict: without c only 1 of 2 voters would be up, ..."},

		{"asking twice does no harm", scene{seats: three, up: three, change: "-c"}, "c", "nothing to do"},
		{"one change goes at a time", scene{seats: three, up: three, change: "-b"}, "c",
			`conflict: another membership change is under way: b is being removed; wait for it with "..."`},
		{"a removal that has lost its majority gives way", scene{seats: three, up: "a c", change: "-c"}, "b", "-b"},
		{"removing a newcomer calls its change off", scene{seats: "a b c (d)", up: three, change: "+d -c"}, "d", "-d"},

		{"a dead member stays if no other has a stopped recording whole",
			scene{seats: three, up: short}, "c", onlyCopy + "2; ..."},
		{"a damaged copy is not whole",
			scene{seats: three, up: "a:damage=5,in=2 b:behind,in=2,held=60"}, "c", onlyCopy + "2; ..."},
		{"a learner's copy is not counted on", scene{seats: "a b c (d)", up: short + " d"}, "c", onlyCopy + "2; ..."},
		{"one whole copy is enough, synced or not",
			scene{seats: three, up: "a:behind,in=2,held=100 b:behind,in=2,held=60"}, "c", "-c"},
		{"a dead member stays while a recording is blocked",
			scene{seats: three, up: "a b", blocked: 1}, "c", onlyCopy + "1; ..."},
		{"a live one may begin to leave, since the others can copy from it",
			scene{seats: three, up: short + " c", blocked: 1}, "c", "-c"},

		{"the only holder of a detached segment stays",
			scene{seats: three, up: three, recordings: someDetached, detached: "a:has=20 b c:has=0+20"}, "c",
			"conflict: only c has the detached segments of recording 1; ... first"},
		{"and so does a dead member that may be",
			scene{seats: three, up: "a b", recordings: someDetached, detached: "a:has=20 b"}, "c",
			"conflict: c does not answer, and may be the only member with the detached segments ... first"},
		{"it goes if another has them",
			scene{seats: three, up: "a b", recordings: someDetached, detached: "a b:has=0+20"}, "c", "-c"},
		{"purged segments hold nobody back", scene{seats: three, up: "a b", recordings: "running:start=40"}, "c", "-c"},
	} {
		expectRow(t, row.sentence, verdictOf(JudgeRemoval(row.scene.members(), row.leaving)), row.want)
	}
}

func TestJudgeReplacementOfC(t *testing.T) {
	const all, joining, busy = "a b c d", "a b c (d)", "conflict: another membership change is under way: ..."
	for _, row := range []struct {
		sentence   string
		scene      scene
		heir, want string
	}{
		{"an heir that votes makes it a removal", scene{seats: all, up: all}, "d", "-c"},
		{"a join becomes a replacement", scene{seats: joining, up: all, change: "+d"}, "d", "+d -c"},
		{"the heir counts towards the majority", scene{seats: joining, up: "a c d", change: "+d"}, "d", "+d -c"},
		{"asking twice does no harm", scene{seats: joining, up: all, change: "+d -c"}, "d", "nothing to do"},
		{"an unknown heir must be started first", scene{seats: "a b c", up: all}, "d",
			`not_found: there is no member "d"; ... "clusterctl serve --join ADDR --replace c"`},
		{"nobody is their own heir", scene{seats: all, up: all}, "c", "invalid: a member cannot replace itself..."},
		{"another member's join comes first", scene{seats: joining, up: all, change: "+d"}, "b", busy},
		{"an heir takes one seat only", scene{seats: joining, up: all, change: "+d -b"}, "d", busy},
		{"detached segments do not keep a replacement from beginning",
			scene{seats: joining, up: all, change: "+d", recordings: someDetached, detached: "a b c:has=0 d"},
			"d", "+d -c"},
	} {
		expectRow(t, row.sentence, verdictOf(JudgeReplacement(row.scene.members(), "c", row.heir)), row.want)
	}
}
