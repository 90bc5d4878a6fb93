package tests

import (
	"io"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestAProducerOfTheLastReleaseFollowsRolls(t *testing.T) {
	t.Parallel()
	binary := harness.ReleasedBinary(t)
	c := harness.New(t, harness.Options{Members: 1})
	day := c.Record("orders", client.StartOptions{})
	input, feed := io.Pipe()
	args := []string{"record", "orders", "--producer", "gateway"}
	record := c.Spawn(harness.Command{Binary: binary, Args: args, Stdin: input})
	for i, line := range []string{"a\n", "b\n", "c\n"} {
		_, _ = io.WriteString(feed, line)
		c.Members[0].WaitWritten(day, client.Position(i+1))
		day = mustRoll(t, c.Client(), "orders").ID
	}
	harness.Must(t, feed.Close())
	if result, got := record.Wait(), eachDayPrinted(t, c, "orders"); result.Code != 0 || got != "a\nb\nc\n" {
		t.Errorf("%+v has stored %q", result, got)
	}
}
