package rules

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

func TestReturnWait(t *testing.T) {
	for returns, want := range map[int]string{0: "10s", 1: "10s", 2: "30s", 3: "1m30s", 7: "1h0m0s", 1 << 30: "1h0m0s"} {
		expectRow(t, "the wait grows from the second return on", ReturnWait(catalog.Preference{Returns: returns}), want)
	}
}

func TestReturnTo(t *testing.T) {
	for _, row := range []struct{ sentence, preferred, recordings, change, want string }{
		{"leadership returns to a voter", "b", "running", "", "b"},
		{"whatever its id is now", "c", "running", "", "c.2"},
		{"nobody is preferred", "", "running", "", ""},
		{"it leads already", "a", "running", "", ""},
		{"a learner cannot lead", "d", "running", "", ""},
		{"a membership change comes first", "b", "running", "+d", ""},
		{"and so does a takeover", "b", "running fenced", "", ""},
	} {
		c := catalogOf(row.recordings)
		c.Preferred.Name = row.preferred
		c.Change = changeOf(row.change)
		to, _ := ReturnTo(c, seatsOf("a b c.2 (d)").Voters())
		expectRow(t, row.sentence, to.ID, row.want)
	}
}

func TestFavourite(t *testing.T) {
	for _, row := range []struct {
		sentence  string
		preferred catalog.Preference
		want      string
	}{
		{"the preferred heir is asked first", catalog.Preference{Name: "c", Returns: 1}, "c"},
		{"unless it keeps losing leadership", catalog.Preference{Name: "c", Returns: 2}, ""},
		{"a preferred leader that is leaving has no favourite", catalog.Preference{Name: "a"}, ""},
	} {
		favourite, _ := Favourite(row.preferred, seatsOf("b c"))
		expectRow(t, row.sentence, favourite.ID, row.want)
	}
}

func TestWell(t *testing.T) {
	for id, report := range reportsOf("a b:suspect c:behind d:full e:stopping f:adrift g:damage=5") {
		if got := Well(report, nil); got != (id == "a") {
			t.Errorf("%s is well: %t", id, got)
		}
	}
}

func TestJudgePreference(t *testing.T) {
	for _, row := range []struct{ sentence, seats, change, want string }{
		{"a voter may be preferred", "a b c", "", "ok"},
		{"and so may a learner", "a b (c)", "+c", "ok"},
		{"and one that is rejoining", "a b c", "+c.2 -c", "ok"},
		{"but not a stranger", "a b", "", "not_found: ... the members are a, b"},
		{"nor one that is leaving", "a b c (d)", "+d -c", "conflict: d is replacing c; ..."},
	} {
		err := JudgePreference(seatsOf(row.seats), changeOf(row.change), "c")
		expectRow(t, row.sentence, answerOf("ok", err), row.want)
	}
}
