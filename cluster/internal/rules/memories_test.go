package rules

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

func TestWhoMustAnswerAMemberThatMayHaveForgotten(t *testing.T) {
	// A name with a question mark is that of a copy.
	answer := func(name string, term raftstate.Term, index catalog.Index, seats string) api.Memory {
		id, doubtful := strings.CutSuffix(name, "?")
		memory := raftstate.Memory{Term: term, Log: raftstate.LogEnd{Term: term, Index: index}}
		return api.Memory{Memory: memory, Member: catalog.MemberID(id), Servers: seatsOf(seats), Doubtful: doubtful}
	}
	type heard = []api.Memory
	const three, five = "a b c", "a b c d e"
	own := answer("a?", 1, 5, three)
	b, c := answer("b", 2, 7, five), answer("c", 2, 7, five)
	for _, row := range []struct {
		sentence string
		heard    heard
		want     string
	}{
		{"a single node has nobody to ask", heard{answer("a?", 2, 5, "a")}, "term 2, entry 5"},
		{"one other of three is not enough", heard{own, answer("b", 2, 7, three)}, "waiting for [c]"},
		{"both others are, and the later term has the newer log",
			heard{own, answer("b", 2, 7, three), answer("c", 3, 6, three)}, "term 3, entry 6"},
		{"copies will do if every voter answers",
			heard{own, answer("b?", 1, 9, three), answer("c?", 1, 6, three)}, "term 1, entry 9"},
		{"the newest log says who the voters are",
			heard{own, answer("d", 4, 9, "a d e"), answer("e", 4, 9, "a d e")}, "term 4, entry 9"},
		{"three sound members of five are enough, with a term to spare for the silent one",
			heard{own, b, c, answer("d", 2, 7, five)}, "term 3, entry 7"},
		{"but not if one of those is a copy", heard{own, b, c, answer("d?", 2, 7, five)}, "waiting for [e]"},
		{"a member that answers twice counts once", heard{own, b, c, c}, "waiting for [d e]"},
		{"a learner is not waited for", heard{own, answer("b", 2, 7, "a b (c)")}, "term 2, entry 7"},
	} {
		recall := JudgeMemories(row.heard)
		got := fmt.Sprintf("term %d, entry %d", recall.Floor.Term, recall.Floor.Log.Index)
		if len(recall.Unheard) > 0 {
			got = fmt.Sprint("waiting for ", recall.Unheard)
		}
		expectRow(t, row.sentence, got, row.want)
	}
}
