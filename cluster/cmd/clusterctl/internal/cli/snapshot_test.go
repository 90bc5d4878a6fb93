package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestSnapshotCommands(t *testing.T) {
	c, file := single(t), filepath.Join(t.TempDir(), "state")
	const state = "\ufeffany\r\n\x00bytes"
	c.feed("a\nb\nc\n", "record", "orders").expect(0, "")
	c.prints("[]\n", "snapshot", "list", "orders", "--json")
	c.run("snapshot", "load", "orders", "billing", file).expect(1, "no snapshot named")
	c.feed(state, "snapshot", "save", "orders", "billing", "2").expect(0, "")
	c.run("snapshot", "save", "orders", "billing", "1").expect(1, "at position 2 already")
	c.run("snapshot", "save", "orders", "billing", "4").expect(1, "out of range")
	c.run("snapshot", "save", "orders", "billing", "x").expect(2, "POS")
	c.run("snapshot", "save", "orders", "billing", "3", t.TempDir()).expect(1, "is a directory")
	c.run("snapshot", "load", "orders", "billing", t.TempDir()).expect(2, "not a plain file")

	saving := func() bool { return strings.Count(c.ok("list", "--json"), `"active"`) == 2 }
	silent, _ := pipe(t)
	interrupted := c.start(silent, "snapshot", "save", "orders", "billing", "3")
	eventually(t, "the save to begin", saving)
	interrupted.interrupt().expect(130, "")

	loaded := decode[client.Snapshot](t, c.ok("snapshot", "load", "orders", "billing", file, "--json"))
	if got, err := os.ReadFile(file); err != nil || string(got) != state || loaded.Cursor.Position != 2 {
		t.Fatalf("loaded %q as %+v, %v", got, loaded, err)
	}
	if listed := c.ok("snapshot", "list", "orders"); !strings.Contains(listed, "billing  2 ") {
		t.Fatalf("listed %q", listed)
	}
	c.run("snapshot", "delete", "orders", "billing").expect(1, "--yes")
	c.ok("snapshot", "delete", "orders", "billing", "--yes")
	c.ok("stop", "orders")
	c.ok("purge", "orders", "--yes")
	c.prints("[]\n", "list", "--json")
}
