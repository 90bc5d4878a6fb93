package rules

import "testing"

func TestLive(t *testing.T) {
	c := catalogOf("running stopped fenced")
	for _, row := range []struct{ sentence, report, want string }{
		{"it follows, and lacks nothing", "b", "true"},
		{"it follows nobody", "b:adrift", "false"},
		{"it is behind in a running recording", "b:behind,in=1", "false"},
		{"it lacks part of a stopped one", "b:behind,in=2", "false"},
		{"a fenced one has nothing to follow", "b:behind,in=3", "true"},
		{"one that the catalog does not have is overlooked", "b:behind,in=4", "true"},
	} {
		expectRow(t, row.sentence, Live(c, reportsOf(row.report)["b"].PlaneReport), row.want)
	}
}

func TestSuspect(t *testing.T) {
	for _, row := range []struct{ sentence, report, want string }{
		{"being behind is no ground", "b:behind", "false"},
		{"a possible loss is", "b:suspect", "true"},
		{"and so is damage", "b:damage=5", "true"},
	} {
		expectRow(t, row.sentence, Suspect(reportsOf(row.report)["b"].PlaneReport), row.want)
	}
}
