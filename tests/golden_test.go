package tests

import (
	"archive/zip"
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// goldenWithSnapshot prepares the member that testdata/README.md describes, and does not start it.
func goldenWithSnapshot(t *testing.T) (*harness.Cluster, *harness.Member) {
	c := harness.New(t, harness.Options{Members: 1, Unstarted: true})
	packed := succeeds(zip.OpenReader("testdata/member-snapshot-format-1.zip"))(t)
	defer packed.Close()
	harness.Must(t, os.CopyFS(c.Members[0].DataDir, packed))
	c.MustRun("", "archive", "migrate", "--data", c.Members[0].DataDir)
	return c, c.Members[0]
}

// Without its catalog, the member has to read the snapshot and every entry after it.
func TestTheGoldenRaftStateRebuildsTheCatalog(t *testing.T) {
	t.Parallel()
	c, m := goldenWithSnapshot(t)
	harness.Must(t, os.Remove(filepath.Join(m.DataDir, "catalog.db")))
	m.Start()
	recordings := succeeds(c.Client().List(c.Context(), client.Filter{}))(t)
	if len(recordings) != 2 {
		t.Fatalf("got %+v", recordings)
	}
	orders, quotes := recordings[0], recordings[1]
	if orders.State != client.RecordingStopped || orders.SyncLevel != 2 || orders.Holds["audit"] != 1000 || orders.Retention.MaxBytes != 1<<30 ||
		!slices.Equal(orders.ProducerNames, []string{"gateway"}) || quotes.ID != 3 || !slices.Equal(quotes.ProducerNames, []string{"feed"}) {
		t.Errorf("got %+v", recordings)
	}
	if c.MustRun("", "replay", "orders") != goldenLines("orders", 570, 1600) {
		t.Error("the recording differs from what was written")
	}
}

// These are the bytes that a client of release 0.1.0 sends and understands. JSON frames may gain fields.
func TestAClientOfTheFirstReleaseIsStillServed(t *testing.T) {
	t.Parallel()
	c, m := goldenWithSnapshot(t)
	m.Start()
	c.WaitHealthy()
	fromHex := func(text string) string { return string(succeeds(hex.DecodeString(text))(t)) }
	expect := func(stream rawClient, front string, within ...string) {
		t.Helper()
		got := stream.frame()
		lacks := func(part string) bool { return !strings.Contains(got, part) }
		if !strings.HasPrefix(got[4:], fromHex(front)) || slices.ContainsFunc(within, lacks) {
			t.Fatalf("got %x (%[1]q), want %s after the length, and %q", got, front, within)
		}
	}

	reader := dialRaw(t, c.Host, m)
	reader.upgrade("/v1/streams/replay")
	reader.send(fromHex("1e00000001010000") + `{"query":{"channel":"quotes"}}`)
	expect(reader, "02010000", `"range":{`, `"recording":3`, `"from":{"position":0`, `"until":2`, `"as_of":`)
	expect(reader, "07010000", `{"37":"feed"}`)
	expect(reader, "06010000"+"2300000000000000"+"0200000000000000"+"0000000000000000"+"0000000000000000"+
		"add87f1e54440101040000008a917deb010000007cd00f5600000000000000002300000000000000"+
		"25a85a4687c1f41825000000000000000000000000000000"+"03626964"+
		"5b15c05554440100040000000a6fd4da010000007cd00f5601000000000000002300000000000000"+
		"25a85a4687c1f41825000000000000000100000000000000"+"0361736b")
	expect(reader, "08010000")

	publisher := dialRaw(t, c.Host, m).publisher(3)
	publisher.send(fromHex("4600000004010000" +
		"01fad0855444010006000000b9d3b07a010000000000000000000000000000000000000000000000" +
		"000000000000000001000000000000800000000000000000" + "057472616465"))
	expect(publisher, "05010000"+"0000000000000000"+"0200000000000000"+"0100000000000000") // the span is this run's
	if got := c.MustRun("", "replay", "quotes"); got != "bid\nask\ntrade\n" {
		t.Errorf("the recording holds %q", got)
	}
}
