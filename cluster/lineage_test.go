package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

func TestWhoMustAnswerAMemberThatMayHaveForgotten(t *testing.T) {
	voters := func(names string) (servers []raftstate.Server) {
		for _, name := range strings.Fields(names) {
			servers = append(servers, raftstate.Server{ID: catalog.MemberID(name), Voter: true})
		}
		return servers
	}
	// A name with a question mark is that of a copy.
	answer := func(name string, term raftstate.Term, index catalog.Index, servers string) memory {
		id, doubtful := strings.CutSuffix(name, "?")
		return memory{raftstate.Memory{Term: term, Log: raftstate.LogEnd{Term: term, Index: index}}, catalog.MemberID(id), voters(servers), doubtful}
	}
	const three, five = "a b c", "a b c d e"
	own := answer("a?", 1, 5, three)
	for name, c := range map[string]struct {
		heard []memory
		want  string
	}{
		"a single node":          {[]memory{answer("a?", 2, 5, "a")}, "term 2, entry 5"},
		"one other of three":     {[]memory{own, answer("b", 2, 7, three)}, "waiting for [c]"},
		"both others":            {[]memory{own, answer("b", 2, 7, three), answer("c", 3, 6, three)}, "term 3, entry 6"},
		"all are copies":         {[]memory{own, answer("b?", 1, 9, three), answer("c?", 1, 6, three)}, "term 1, entry 9"},
		"the voters changed":     {[]memory{own, answer("d", 4, 9, "a d e"), answer("e", 4, 9, "a d e")}, "term 4, entry 9"},
		"three sound of five":    {[]memory{own, answer("b", 2, 7, five), answer("c", 2, 7, five), answer("d", 2, 7, five)}, "term 3, entry 7"},
		"one of those is a copy": {[]memory{own, answer("b", 2, 7, five), answer("c", 2, 7, five), answer("d?", 2, 7, five)}, "waiting for [e]"},
	} {
		v := judgeMemories(c.heard)
		got := fmt.Sprintf("term %d, entry %d", v.floor.Term, v.floor.Log.Index)
		if len(v.unheard) > 0 {
			got = fmt.Sprint("waiting for ", v.unheard)
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
