package cli

import (
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestLeaderPrefer(t *testing.T) {
	c, _ := three(t)
	says := func(words string, args ...string) {
		t.Helper()
		if out := c.ok(args...); !strings.Contains(out, words) {
			t.Errorf("%v printed %q, which lacks %q", args, out, words)
		}
	}
	c.prints("no member is preferred as leader\n", "leader", "prefer")
	c.run("leader", "prefer", "n9").expect(1, "the members are n1, n2, n3")
	c.run("leader", "prefer", "").expect(1, "not a member's name")
	c.run("leader", "prefer", "n1", "--clear").expect(2, "either NAME or --clear")
	says("n1\nn2\nn3\n", "__complete", "leader", "prefer", "")

	says("n2 is preferred", "leader", "prefer", "n2")
	c.prints("n2 is the leader\n", "leader", "transfer", "n2")
	c.prints("n2 is preferred, and leads\n", "leader", "prefer")
	says("n2 is preferred, and takes over once it has been well for 10s", "leader", "transfer", "n3")
	says("n2 is preferred", "status", "--wait", "30s")
	status := decode[client.Status](t, c.ok("status", "--wait", "30s", "--json"))
	if status.PreferredLeader.Name != "n2" {
		t.Errorf("got %+v", status)
	}
	if out := c.startDrill("--rounds", "1").expect(0, ""); !strings.Contains(out, "n2 is preferred") {
		t.Errorf("the drill printed\n%s", out)
	}

	c.prints("no member is preferred as leader\n", "leader", "prefer", "--clear")
	says("1  leader_preferred  n2\n", "events", "--after", "0", "--count", "1")
	watcher := c.run("events", "--after", "1")
	watcher.stdout.await(t, "leader_preference_cleared  n2\n")
	watcher.interrupt().expect(int(exitInterrupted), "")
}
