package tests

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// Each recording is cut at another offset, so that one restart covers them all.
func TestATornLastBatchIsRefilledFromAPeer(t *testing.T) {
	t.Parallel()
	const messageSize = 12
	const batchSize = batch.HeaderSize + 1 + messageSize
	c := harness.New(t, harness.Options{})
	shared := c.Client()
	producers := make([]*harness.Producer, batchSize)
	for offset := range producers {
		id := c.Record(fmt.Sprintf("cut-at-%d", offset), client.StartOptions{})
		producers[offset] = c.Producer(id, harness.Load{Size: messageSize, Client: shared}).Send(1).Send(1)
	}

	leader := c.Leader()
	for i, end := range []func(*harness.Member){
		(*harness.Member).Kill, // the mark file shows the loss
		func(m *harness.Member) { m.Kill(); harness.Must(t, os.RemoveAll(m.RunDir)) }, // nothing does
		(*harness.Member).Stop, // the clean record does
	} {
		victim := append([]*harness.Member{leader}, c.Others(leader)...)[i]
		for _, p := range producers {
			victim.WaitWritten(p.Recording, 2)
		}
		end(victim)
		whole := map[string][]byte{}
		for offset, p := range producers {
			path := victim.Segments(p.Recording)[0]
			data, err := os.ReadFile(path)
			if whole[path] = data; err != nil || len(data) != 2*batchSize {
				t.Fatalf("%s has %d bytes, want two batches of %d: %v", path, len(data), batchSize, err)
			}
			harness.Must(t, os.Truncate(path, int64(batchSize+offset)))
		}
		victim.Start()
		for path, want := range whole {
			harness.WaitFor(t, path+" to be refilled", func() bool {
				got, _ := os.ReadFile(path)
				return bytes.Equal(got, want)
			})
		}
		c.WaitHealthy()
	}
	for _, p := range producers {
		c.Intact(p.Send(1))
	}
}

func TestAFrozenFollowerAndReaderCostTheLeaderNothing(t *testing.T) {
	t.Parallel()
	const size, leastBytes = 16 << 10, 80 << 20
	freeze, rate := 4*time.Second, 1200
	if harness.Long() {
		freeze, rate = time.Minute, 300
	}
	c := harness.New(t, harness.Options{})
	id := c.Record("orders", client.StartOptions{SegmentSize: 8 << 20})
	leader := c.Leader()
	follower := c.Others(leader)[0]
	reader := c.Spawn(harness.Command{Args: []string{"replay", "orders", "--follow", "--member", leader.Name, "--timeout", "2m"}})
	p := c.Producer(id, harness.Load{Size: size, Rate: rate}).Start()
	p.WaitMore(rate / 2)
	harness.WaitFor(t, "the reader to print", func() bool { return reader.Stdout() != "" })

	follower.Freeze()
	reader.Freeze()
	began, acked, least := time.Now(), p.Acked(), leader.Process().RSS()
	written := func() int64 { return int64(p.Acked()-acked) * size }
	most := least
	for time.Since(began) < freeze || written() < leastBytes {
		p.WaitMore(rate / 10)
		most = max(most, leader.Process().RSS())
	}
	t.Logf("%d MiB were written in %v, and the leader's memory went from %d to %d MiB", written()>>20, time.Since(began).Round(time.Second), least>>20, most>>20)
	// The race detector shadows each byte several times over, so a queue would show there too.
	limit := int64(leastBytes / 2)
	if harness.Race {
		limit = leastBytes
	}
	if most-least > limit {
		t.Errorf("the leader's memory grew by more than %d MiB", limit>>20)
	}

	follower.Thaw()
	reader.Thaw()
	p.WaitMore(rate / 10)
	p.Stop()
	c.WaitHealthy()
	c.MustRun("", "stop", "orders")
	printed := reader.Wait()
	if printed.Code != 0 {
		t.Fatalf("replay --follow exited %d: %s", printed.Code, printed.Stderr)
	}
	c.Printed(printed.Stdout, p)
	c.Intact(p)
	c.SameSegments(id)
}
