package peer

import (
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/transport"
)

func tallyOf(count int) (tally transport.Tally) {
	for range count {
		tally.Add()
	}
	return tally
}

func TestAPathIsSickOnlyWhileItsMishapsKeepComing(t *testing.T) {
	for _, c := range []struct {
		name            string
		resends, deaths int
		later           time.Duration
		want            string
	}{
		{name: "nothing has happened"},
		{name: "a few mishaps", resends: lossyResends - 1, deaths: manyDeaths - 1},
		{name: "steady loss", resends: lossyResends, want: "keeps losing packets to or from n2"},
		{name: "more than a tally remembers", resends: 100, want: "keeps losing packets to or from n2"},
		{name: "loss that is over", resends: 100, later: lossWindow},
		{name: "repeated deaths", deaths: manyDeaths, want: "keeps finding its connections to n2 dead"},
		{name: "deaths that are over", deaths: manyDeaths, later: wellAfter},
	} {
		paths := []Path{{To: "n2", Resends: tallyOf(c.resends), Deaths: tallyOf(c.deaths)}, {To: "n3"}}
		troubles := strings.Join(PathTroubles(paths, time.Now().Add(c.later)), "\n")
		if got, _, _ := strings.Cut(troubles, ";"); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, troubles, c.want)
		}
	}
}
