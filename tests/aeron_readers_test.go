package tests

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// The released client refuses a batch of version 2, so it must be sent none.
func TestTheReleasedClientReadsAnAeronRecording(t *testing.T) {
	t.Parallel()
	binary := harness.ReleasedBinary(t)
	c := harness.New(t, harness.Options{Members: 1})
	dir, lines := writeAeronArchive(t)
	c.MustRun("", "archive", "import-aeron", dir)

	for from, want := range map[string]string{"0": lines, "1001": strings.SplitAfterN(lines, "\n", 1002)[1001]} {
		got := c.Spawn(harness.Command{Binary: binary, Args: []string{"replay", "1", "--from", from}}).Wait()
		if got.Code != 0 || got.Stdout != want {
			t.Errorf("from %s it read %d bytes of %d: %s", from, len(got.Stdout), len(want), got.Stderr)
		}
	}
}

func TestAeronExposeGivesANativeRecordingBytePositions(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	c.MustRun("buy\nsell\n", "record", "orders")
	said := c.MustRun("", "aeron", "expose", "orders", "--term-length", "64KiB", "--mtu", "4096")
	if !strings.Contains(said, "as aeron:udp?alias=orders, stream 1, with term length 64KiB and MTU 4096") {
		t.Errorf("it said %q", said)
	}
	c.MustRun("hold\n", "record", "orders")
	var described client.Recording
	harness.Must(t, json.Unmarshal([]byte(c.MustRun("", "describe", "orders", "--json")), &described))
	if a := described.Aeron; a == nil || !a.Exposed || a.Start != 0 || a.End != 3*64 {
		t.Errorf("Aeron clients see %+v", a)
	}
	refused := c.Run(strings.Repeat("x", 8193)+"\n", "record", "orders")
	if refused.Code == 0 || !strings.Contains(refused.Stderr, "8192 bytes; split it or start another recording") {
		t.Errorf("a message over an eighth of a term: %+v", refused)
	}
}
