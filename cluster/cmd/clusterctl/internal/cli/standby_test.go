package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/scratch"
)

// killable starts a single node as a process.
func killable(t *testing.T) (ctl, *scratch.Member) {
	node, err := scratch.Start(scratch.Config{Executable: os.Args[0], Addresses: freeAddresses(t, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := node.Close(); err != nil {
			t.Error(err)
		}
	})
	c := ctl{t, node.Addresses()[0]}
	c.ok("status", "--wait", "30s")
	return c, node.Member("n1")
}

func (c ctl) follows(source ctl, flags ...string) {
	c.Helper()
	c.ok(append([]string{"standby", "start", "--source", source.cluster}, flags...)...)
	c.ok("standby", "status", "--wait", "30s")
}

func (c ctl) site() client.Site {
	c.Helper()
	j := c.run("standby", "status", "--json")
	<-j.code
	return decode[client.Site](c.T, j.stdout.String())
}

// comesToShow repeats a command until it has that exit code, and its output matches.
func (c ctl) comesToShow(code int, pattern string, args ...string) {
	c.Helper()
	var last string
	defer func() {
		if c.Failed() {
			c.Logf("%q last printed:\n%s", args, last)
		}
	}()
	eventually(c.T, pattern, func() bool {
		j := c.run(args...)
		got := <-j.code
		last = j.stdout.String() + j.stderr.String()
		return got == code && regexp.MustCompile(pattern).MatchString(last)
	})
}

func expectMatch(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("%q does not match\n%s", pattern, text)
	}
}

func TestPlannedSwitchActsOnOneSite(t *testing.T) {
	east, west := single(t), single(t)
	both := ctl{t, east.cluster + "," + west.cluster}
	expectMatch(t, east.ok("standby", "status"), "HEALTHY  primary, generation 0, with no standby")
	east.run("standby", "status", "--wait", "1ms").expect(1, "")
	east.feed("one\n", "record", "orders").expect(0, "")
	west.follows(east, "--delay", "2h")
	west.comesToShow(0, "^one\n$", "replay", "orders")
	west.feed("two\n", "record", "orders").expect(1, "send them to its source, "+east.cluster)
	expectMatch(t, west.ok("status"), "(?s)HEALTHY  read-only.*standby, generation 0, live, 0 messages and .* behind")
	expectMatch(t, both.ok("standby", "status"), "(?s)with 1 standby.*"+west.cluster+".*standby, generation 0.*delay +2h")

	for _, line := range []string{"promote", "promote --force --yes", "stop --yes", "catch-up --yes", "start --source x:1"} {
		both.run(strings.Fields("standby "+line)...).expect(2, `"--cluster `+west.cluster+`" (`)
	}
	east.run("standby", "promote").expect(1, "is a primary")
	west.run("standby", "promote", "--force").expect(1, "the source still answers")
	west.run("standby", "stop").expect(1, "add --yes")

	expectMatch(t, west.ok("standby", "promote"), "generation 1. Nothing was lost")
	west.run("standby", "promote").expect(1, "is a primary")
	both.ok("standby", "status", "--wait", "30s")
	both.feed("two\n", "record", "orders").expect(0, "")
	east.comesToShow(0, "^one\ntwo\n$", "replay", "orders")
	if site := east.site(); site.Role != client.SiteStandby || site.Generation != 1 {
		t.Errorf("the old primary is %+v", site)
	}

	expectMatch(t, east.ok("standby", "stop", "--yes"), `(?s)no longer follows.*orders +1 +2\n.*standby forget`)
	east.feed("ours\n", "record", "orders").expect(0, "")
	west.prints("one\ntwo\n", "replay", "orders")
	id := string(east.site().ClusterID)
	expectMatch(t, west.ok("__complete", "standby", "forget", ""), "^"+id+"\n")
	expectMatch(t, west.ok("standby", "forget", id), "with no standby")
	west.run("standby", "forget", id).expect(1, "no standby")
}

func TestForcedSwitchAndTheOldSitesReturn(t *testing.T) {
	east, eastNode := killable(t)
	west, westNode := killable(t)
	both := ctl{t, east.cluster + "," + west.cluster}
	const channel = "orders\u202e"
	west.follows(east)
	east.feed("one\ntwo\n", "record", channel, "--producer", "gateway").expect(0, "")
	west.comesToShow(0, "^one\ntwo\n$", "replay", channel)
	westNode.Kill()
	east.feed("only in the east\n", "record", channel, "--producer", "gateway").expect(0, "")
	eastNode.Kill()
	if err := westNode.Start(); err != nil {
		t.Fatal(err)
	}
	west.comesToShow(1, "(?s)DEGRADED.*source gone.*does not answer.*next: .*promote --force", "standby", "status")

	both.run("replay", channel, "--timeout", "1s").expect(1, "no primary")
	both.run("replay", channel, "--stale").expect(0, "a standby's copy")
	both.run("standby", "promote", "--force").expect(1, "add --yes")
	expectMatch(t, both.ok("standby", "promote", "--force", "--yes"),
		`(?s)orders\\u202e +1 +2\n.*may be lost.*standby start --cluster `+east.cluster+" --source "+west.cluster)
	both.feed("three\n", "record", channel).expect(0, "")
	expectMatch(t, west.run("status").expect(1, ""), "has not heard of the promotion")
	west.run("standby", "forget", string(west.site().FormerSource.Cluster)).expect(1, "free to take writes")

	if err := eastNode.Start(); err != nil {
		t.Fatal(err)
	}
	rejoin := "clusterctl --cluster " + east.cluster + " standby start --source " + west.cluster
	east.comesToShow(1, "(?s)read-only.*fenced.*next: "+rejoin, "status")
	east.feed("late\n", "record", channel).expect(1, "has given way")
	east.follows(west)
	expectMatch(t, east.ok("standby", "status"), `orders\\u202e +2\.\.3 +1 `)
	east.comesToShow(0, "^one\ntwo\nthree\n$", "replay", channel)
	both.ok("standby", "status", "--wait", "30s")
	kept := filepath.Join(eastNode.DataDir, east.site().SetAside[0].Folder)
	expectMatch(t, east.ok("archive", "dump", "--files", kept, "--format", "ndjson"),
		`^{"position":2,"time":"[^"]+","producer":"[0-9a-f]{16}","data":"only in the east"}\n$`)

	east.run("recover", "--accept-loss").expect(1, "set aside")
	east.ok("recover", "--accept-loss", "--yes")
	if left := east.site().SetAside; len(left) > 0 {
		t.Errorf("still listed: %+v", left)
	}
	eastNode.Kill()
	expectMatch(t, east.ok("archive", "dump", "1", "--data", eastNode.DataDir, "--files", kept), "^2..3 .* producer gateway")
}

func TestStandbyShowsWhatItDelays(t *testing.T) {
	east, west := single(t), single(t)
	west.follows(east)
	for _, channel := range []string{"purged", "cut"} {
		east.feed("one\ntwo\n", "record", channel, "--stop").expect(0, "")
		west.comesToShow(0, "^one\ntwo\n$", "replay", channel)
	}
	east.ok("purge", "purged", "--yes")
	east.ok("truncate", "cut", "1", "--yes")
	west.comesToShow(0, `(?s)1 +purged +purged .*2 +cut +truncated at 1 `, "standby", "status")
	west.prints("one\ntwo\n", "replay", "1")

	east.ok("extend", "cut")
	east.feed("other\n", "record", "cut").expect(0, "")
	west.comesToShow(1, "(?s)held up.*next: .*standby catch-up", "standby", "status")
	east.ok("stop", "cut")
	for _, id := range []string{"1", "2"} { // as the runbook undoes a mistake
		restored := decode[client.Recording](t, east.ok("replicate", id, "--source", west.cluster, "--new", "--json"))
		east.prints("one\ntwo\n", "replay", fmt.Sprint(restored.ID))
	}
	west.run("standby", "catch-up").expect(1, "2 delayed changes")
	west.ok("standby", "catch-up", "--yes")
	west.comesToShow(0, "^one\nother\n$", "replay", "2")
	west.ok("standby", "status", "--wait", "30s")
	west.comesToShow(1, "purged|no recording", "replay", "1")
}

func TestStandbyMistakes(t *testing.T) {
	c := ctl{t, freeAddresses(t, 1)[0]}
	for line, words := range map[string]string{
		"standby":                                 "promote",
		"standby start":                           "--source",
		"standby start --source a:1 --delay -1s":  "duration",
		"standby start --source a:1 --delay soon": "duration",
		"standby promote --cluster nowhere":       "HOST:PORT",
		"standby forget":                          "CLUSTER",
	} {
		c.run(strings.Fields(line)...).expect(2, words)
	}
	c.run("standby", "promote", "--timeout", "100ms").expect(1, "no member answers")
	c.run("standby", "status").expect(3, "no member answers")
	c.run("standby", "status", "--wait", "-1s").expect(3, "negative")
}
