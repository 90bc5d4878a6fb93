package cli

import (
	"path/filepath"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestCommandsOnAChainOfDays(t *testing.T) {
	t.Parallel()
	c := single(t)
	for _, day := range []string{"a\n", "", "b\n", "c\n"} {
		c.feed(day, "record", "orders").expect(0, "")
		c.ok("roll", "orders")
	}
	if days := decode[[]client.Verification](t, c.ok("verify", "orders", "--json")); len(days) != 5 {
		t.Errorf("verify has checked %+v", days)
	}

	c.ok("hold", "set", "orders", "audit", "1")
	c.run("purge", "4", "--with-earlier", "--yes").expect(1, "no day was deleted")
	c.prints("a\nb\nc\n", "replay", "orders")
	c.ok("purge", "2", "--with-earlier", "--yes")
	c.prints("b\nc\n", "replay", "orders")

	// The first day is gone, and its id still names the chain.
	c.ok("hold", "release", "1", "audit")
	c.ok("roll", "1", "--daily", "off")
	c.feed("state", "snapshot", "save", "1", "book", "2").expect(0, "")
	c.ok("snapshot", "load", "1", "book", filepath.Join(t.TempDir(), "state"))
	c.prints("b\nc\n", "replay", "1", "--consumer", "audit")

	c.run("stop", "orders").expect(0, "use extend")
	c.feed("x\n", "record", "orders").expect(0, "")
	c.run("replay", "orders").expect(0, "began anew after recording 5")
}

func TestAReceiverOfANameIsToldThatTheChannelHasBegunAnew(t *testing.T) {
	t.Parallel()
	c := single(t)
	c.feed("a\n", "record", "orders").expect(0, "")
	c.ok("replay", "orders", "--to", "audit", "--follow", "--through-stops")
	receiver := c.run("receive", "audit")
	receiver.stdout.await(t, "a\n")
	c.ok("stop", "orders")
	c.feed("x\n", "record", "orders").expect(0, "")
	receiver.expect(1, "has gone on in recording 2")

	// It does not stand in the way of the next replay.
	c.ok("replay", "orders", "--to", "audit")
	c.prints("x\n", "receive", "audit")
}
