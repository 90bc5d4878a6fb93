package client

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

func TestAnAddressThatWorksBeatsOneThatIsOnlyAdvertised(t *testing.T) {
	type answers = map[string]catalog.MemberID
	for _, c := range []struct {
		name    string
		answers answers
		want    string
	}{
		{"nothing is known", answers{}, "own:1"},
		{"it answers at a seed too", answers{"seed:1": "n1.a", "own:1": "n1.a"}, "seed:1"},
		{"it answers at its own", answers{"seed:1": "n2.a", "own:1": "n1.a"}, "own:1"},
		{"only another member answers", answers{"seed:1": "n2.a"}, "seed:1"},
		{"its own has stopped working", answers{"own:1": "", "own:2": "n2.a"}, "own:2"},
		{"only the seed ever worked", answers{"seed:1": ""}, "seed:1"},
		{"both worked once", answers{"seed:1": "", "own:1": ""}, "own:1"},
	} {
		r := routes{
			seeds:   []string{"seed:1"},
			members: raftstate.Servers{{ID: "n1.a", Address: "own:1"}, {ID: "n2.a", Address: "own:2"}},
			answers: c.answers,
		}
		if got := r.to("n1.a"); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
