package tests

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// stoppedDays makes so many stopped recordings of one message, and restarts the members, which puts them to rest.
func stoppedDays(t *testing.T, c *harness.Cluster, count int) []client.Recording {
	operator := c.Client()
	for day := range count {
		id := c.Record(fmt.Sprint("day-", day), client.StartOptions{})
		harness.Must(t, operator.AppendAt(t.Context(), id, 0, bytes.Repeat([]byte("x"), 200)))
		succeeds(operator.Stop(t.Context(), id))(t)
	}
	c.WaitHealthy()
	for _, m := range c.Members {
		m.Stop()
	}
	harness.Start(c.Members...)
	c.WaitHealthy()
	return succeeds(operator.List(t.Context(), client.Filter{}))(t)
}

func TestOneRequestVerifiesAndRepairsManyRecordingsAtRest(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Flags: []string{"--scrub-rate", "0"}})
	days := stoppedDays(t, c, 10)
	const headerAndSome = 100
	flipped := flipBitAt(t, c.Members[0].Segments(days[3].ID)[0], headerAndSome)
	lost := c.Members[1].Segments(days[5].ID)[0]
	content := contentOf(t, lost)
	harness.Must(t, os.Remove(lost))
	harness.Must(t, c.Client().Purge(t.Context(), days[7].ID))

	requests := 0
	results := succeeds(c.Client().VerifyAll(t.Context(), days, func(uint64) { requests++ }))(t)
	if len(results) != len(days)-1 || requests != 1 {
		t.Errorf("%d requests gave %d results; want one, and all but the purged recording", requests, len(results))
	}
	for _, result := range results {
		hurt := result.Recording == days[3].ID || result.Recording == days[5].ID
		if len(result.Problems) > 0 || result.Bytes != int64(len(content)) || hurt != (len(result.Repaired) > 0) {
			t.Errorf("recording %d: %+v", result.Recording, result)
		}
	}
	if !flipped() || !bytes.Equal(contentOf(t, lost), content) {
		t.Error("verify has left a file as it was")
	}
	c.WaitHealthy()
}

func TestARestartFindsTheLostFilesOfARecordingAtRest(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Flags: []string{"--scrub-rate", "0"}})
	days := stoppedDays(t, c, 3)
	m := c.Members[0]
	m.Kill()
	lost := m.Segments(days[1].ID)[0]
	content := contentOf(t, lost)
	harness.Must(t, os.Remove(lost))
	m.Start()
	c.WaitHealthy()
	if !bytes.Equal(contentOf(t, lost), content) {
		t.Error("the cluster is healthy, and the member does not have its file back")
	}
}
