package cli

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestAcceptLossUnblocks(t *testing.T) {
	c, members := three(t)
	c.feed("a\nb\n", "record", "orders").expect(0, "")
	c.run("recover", "--yes").expect(2, "either")
	c.prints("no recording is blocked, so nothing was changed\n", "recover", "--accept-loss", "--yes")
	for _, m := range members.Members() {
		m.Kill()
	}
	for _, m := range members.Members() {
		// Without its mark file, a member has to assume that it lost power.
		if err := errors.Join(os.RemoveAll(m.RunDir), m.Start()); err != nil {
			t.Fatal(err)
		}
	}
	eventually(t, "a blocked recording", func() bool {
		return decode[client.Recording](t, c.ok("describe", "orders", "--json")).State == client.RecordingBlocked
	})
	c.run("status").expect(2, "")
	c.run("recover", "--accept-loss").expect(1, `recording 1 ("orders")`)
	if out := c.ok("recover", "--accept-loss", "--yes"); !strings.Contains(out, "goes on from position 2") {
		t.Fatal(out)
	}
	c.feed("c\n", "record", "orders").expect(0, "")
	c.prints("a\nb\nc\n", "replay", "orders")
}

func TestForceNewClusterFromOneSurvivor(t *testing.T) {
	c, members := three(t)
	c.feed("a\nb\n", "record", "orders").expect(0, "")
	c.prints("a\nb\n", "replay", "orders", "--member", "n2")
	survivor := members.Member("n2")
	force := []string{"recover", "--force-new-cluster", "--data", survivor.DataDir, "--run-dir", survivor.RunDir}
	c.run(force[:2]...).expect(2, "--data")
	c.run(force...).expect(1, "add --yes")
	c.run(append(force, "--yes")...).expect(1, survivor.DataDir) // it is still running
	for _, m := range members.Members() {
		m.Kill()
	}
	if out := c.run(append(force, "--yes")...).expect(0, "serve --join"); !strings.Contains(out, "the last position kept is 1\n") {
		t.Fatal(out)
	}
	if err := survivor.Start(); err != nil {
		t.Fatal(err)
	}
	c.ok("status", "--wait", "30s")
	c.feed("c\n", "record", "orders").expect(0, "")
	c.prints("a\nb\nc\n", "replay", "orders")
}
