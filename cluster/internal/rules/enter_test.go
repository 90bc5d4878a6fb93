package rules

import (
	"errors"
	"fmt"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// greetingsOf reads the answers of contacts that are empty, or are "in" a cluster that "lists" a member.
// One that was named only by --join is "unnamed", and "is" gives its real name.
func greetingsOf(list string) (greetings []Greeting) {
	for _, w := range wordsOf(list, "in lists unnamed is silent refuses") {
		g := Greeting{Contact: Contact{Name: w.name, Address: addressOf(w.id())}}
		g.Hello.Member = w.id() + ".1"
		g.Hello.Cluster = catalog.ClusterID(w.traits["in"])
		g.Hello.Members = seatsOf(w.traits["lists"])
		switch {
		case w.is("unnamed"):
			g.Contact.Name = ""
		case w.is("is"):
			g.Hello.Member = catalog.MemberID(w.traits["is"])
		case w.is("silent"):
			g.Err = errors.New("timeout")
		case w.is("refuses"):
			g.Err = fault.New(fault.Code(w.traits["refuses"]), "no")
		}
		greetings = append(greetings, g)
	}
	return greetings
}

func tellEntry(entry Entry) string {
	switch {
	case entry.Founders != nil:
		return fmt.Sprint("found with ", entry.Founders)
	case entry.JoinVia != nil:
		return fmt.Sprintf("join %s via %s", entry.Cluster, entry.JoinVia)
	}
	return fmt.Sprint("take the seat in ", entry.Cluster)
}

func TestHowBEnters(t *testing.T) {
	for _, row := range []struct {
		sentence, greetings string
		ours, calledBy      catalog.ClusterID
		want                string
	}{
		{"alone, it founds a cluster", "", "", "", "found with [{b b:7400 true}]"},
		{"the first by name founds it, with the ids that it was told",
			"c d", "", "", "found with [{b b:7400 true} {c.1 c:7400 true} {d.1 d:7400 true}]"},
		{"the others wait for that one", "a c", "", "", "unavailable: waiting for a to found the cluster"},
		{"nothing is founded until every peer has answered",
			"c:silent d:refuses=unavailable", "", "", "unavailable: waiting for c:7400 (timeout) and d:7400 (no)"},
		{"a member to join is no founder", "c:unnamed", "", "", "unavailable: ... (it belongs to no cluster yet)"},
		{"the lists of peers must agree",
			"c:is=x", "", "", "wrong_target: peers says that c:7400 is c, but it is x..."},
		{"a wiped member founds nothing while its cluster calls", "", "", "X", "unavailable: cluster X is calling ..."},
		{"nor does one that has a cluster's data", "c", "X", "", "unavailable: waiting for the cluster; ..."},

		{"a running cluster is joined, whoever is silent",
			"a:in=X c:silent d:in=X e", "", "", "join X via [a:7400 d:7400]"},
		{"one that lists the member need not be asked", "a:in=X c:in=X,lists=b", "", "", "take the seat in X"},
		{"a seat under the same name is another member's", "a:in=X,lists=b.0", "", "", "join X via [a:7400]"},
		{"contacts in two clusters are a mistake",
			"a:in=X c:in=Y", "", "", "wrong_target: c:7400 is a member of cluster Y, not of X; ..."},
		{"one cluster's data does not enter another", "a:in=Y", "X", "", "wrong_target: ... cluster Y, not of X; ..."},

		{"a wrong credential is not waited out", "a:in=X c:refuses=unauthorized", "", "", "unauthorized: c:7400: no"},
		{"nor a missing right", "c:refuses=forbidden", "", "", "forbidden: c:7400: no"},
		{"nor a newer format", "c:refuses=newer_format", "", "", "newer_format: c:7400: no"},
	} {
		entry, err := Enter(Arrival{
			Self: seatsOf("b")[0], Cluster: row.ours, CalledBy: row.calledBy, Greetings: greetingsOf(row.greetings),
		})
		expectRow(t, row.sentence, answerOf(tellEntry(entry), err), row.want)
	}
}

func TestAmongStrangers(t *testing.T) {
	for _, row := range []struct{ sentence, greetings, want string }{
		{"there are no contacts", "", "false "},
		{"the only contact is in another cluster", "b:in=Y", "true b"},
		{"one stranger of two may be the one that is wrong", "b:in=Y c:in=X", "false "},
		{"silent and empty contacts are no strangers", "b:in=Y c:silent d", "false "},
		{"two of three are", "b:in=X c:in=Y d:in=Z", "true c"},
	} {
		stranger, among := AmongStrangers("X", greetingsOf(row.greetings))
		expectRow(t, row.sentence, fmt.Sprintf("%t %s", among, stranger.Contact.Name), row.want)
	}
}
