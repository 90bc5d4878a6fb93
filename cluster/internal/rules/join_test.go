package rules

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// joinOf reads a request such as "d:replace=c". With "at" it gives another member's address.
func joinOf(text string) api.Join {
	w := wordsOf(text, "replace at seated reads")[0]
	request := api.Join{
		Member:  w.id(),
		Address: addressOf(w.id()),
		Replace: w.traits["replace"],
		Seated:  w.is("seated"),
		Reads:   catalog.Format(w.number("reads", int64(catalog.Format2))),
	}
	if w.is("at") {
		request.Address = addressOf(catalog.MemberID(w.traits["at"]))
	}
	return request
}

func TestJudgeJoin(t *testing.T) {
	const seven, notYet = "a b c d e f g", "unavailable: it is not this member's turn yet: "
	for _, row := range []struct{ sentence, seats, up, change, request, want string }{
		{"a newcomer joins", "a b c", "a b c", "", "d", "+d"},
		{"it may replace a live member", "a b c", "a b c", "", "d:replace=c", "+d -c"},
		{"but not one that is unknown",
			"c a b", "a b c", "", "d:replace=x", `not_found: there is no member "x"; the members are a, b, c`},
		{"a member that has its seat needs nothing", "a b c", "a b c", "", "c", "nothing to do"},
		{"nor does one that is getting it", "a b c", "a b c", "+d", "d", "nothing to do"},
		{"a removed member is told so", "a b c", "a b c", "", "d:seated", "not_found: d has no seat in ..."},
		{"a release that cannot read the catalog is refused",
			"a", "a", "", "d:reads=0", "newer_format: ... format 2, ..."},

		{"a wiped member takes its own former seat", "a b c", "a b", "", "c.2", "+c.2 -c"},
		{"whatever its line says of replacing", "a b c", "a b", "", "c.2:replace=b", "+c.2 -c"},
		{"a live member's name is taken", "a b c", "a b c", "", "c.2", "conflict: the name c is in use ..."},
		{"and so is its address",
			"a b c", "a b c", "", "d:at=c", "conflict: c:7400 is the address of the live member c..."},
		{"a dead member's address is free", "a b c", "a b", "", "d:at=c,replace=c", "+d -c at c:7400"},

		{"a seventh voter may join", "a b c d e f", "a", "", "g", "+g"},
		{"an eighth may not", seven, seven, "", "h", "limit: the cluster has 7 voters, ..."},
		{"unless it replaces one", seven, seven, "", "h:replace=g", "+h -g"},

		{"one change goes at a time", "a b c (d)", "a b c d", "+d", "e", notYet + "d is joining"},
		{"even if its newcomer is dead", "a b c (d)", "a b c", "+d", "e", notYet + "d is joining"},
		{"a dead newcomer may start over under its name", "a b c (d)", "a b c", "+d", "d.2", "+d.2"},
		{"and then replaces the same member", "a b c (d)", "a b c", "+d -c", "d.2", "+d.2 -c"},
		{"another may ask for the seat that it was to have", "a b c (d)", "a b", "+d -c", "e:replace=c", "+e -c"},
		{"but not while it lives", "a b c (d)", "a b d", "+d -c", "e:replace=c", notYet + "d is replacing c"},
		{"nor once it votes", "a b c d", "a b c", "+d -c", "e:replace=c", notYet + "d is replacing c"},
		{"a removal that can go on comes first", "a b c", "a b c", "-c", "d", notYet + "c is being removed"},
		{"one that has lost its majority gives way to the repair", "a b c", "a c", "-c", "d:replace=b", "+d -b"},
		{"unless it has taken the vote already", "a b (c)", "a c", "-c", "d:replace=b", notYet + "c is being removed"},
	} {
		m := scene{seats: row.seats, up: row.up, change: row.change}.members()
		expectRow(t, row.sentence, verdictOf(JudgeJoin(m, joinOf(row.request))), row.want)
	}
}

func TestAReplaceThatStaysInTheLineEvictsNobodyLater(t *testing.T) {
	m := scene{seats: "a b c.2", up: "a b c.2"}.members()
	m.Catalog.Replacements = []catalog.Replacement{{Newcomer: "d", Replaced: "c"}}
	expectRow(t, "d has replaced a c before", verdictOf(JudgeJoin(m, joinOf("d.2:replace=c"))), "+d.2")
	expectRow(t, "e has not", verdictOf(JudgeJoin(m, joinOf("e:replace=c"))), "+e -c.2")
}

func TestAnyReleaseMayJoinAtFormat1(t *testing.T) {
	m := scene{seats: "a", up: "a"}.members()
	m.Catalog.RaisedTo = 0
	expectRow(t, "it names no format", verdictOf(JudgeJoin(m, joinOf("b:reads=0"))), "+b")
}
