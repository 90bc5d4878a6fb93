package tests

import (
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestReadersNeverSeeWhatACutOffLeaderWrote(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true})
	id := c.Record("orders", client.StartOptions{SegmentSize: 64 << 10})
	before := c.Producer(id, harness.Load{}).Send(2000)
	old := c.Leader()
	tail := c.Follow(id, old)
	tail.Saw(before)

	abandoned := c.Producer(id, harness.Load{})
	c.Isolate(old)
	abandoned.Queue(3)
	old.WaitWritten(id, before.End()+1)
	_ = abandoned.Abandon()
	c.Leader(old)
	after := c.Producer(id, harness.Load{}).Send(2000)
	c.Heal()
	tail.Saw(before, after)
	c.WaitHealthy()
	old.PowerLoss(harness.ZeroUnsynced)
	old.Start()
	c.MakeLeader(old)
	c.Intact(before, after)
	c.SameSegments(id)
}
