package tests

import (
	"math"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// A member with these flags takes in less than the bulk load adds, so it cannot catch up unaided.
var (
	slowerThanBulk = []string{"--catch-up-rate", "4MiB"}
	bulk           = harness.Load{Size: 32 << 10, Rate: 200}
)

// startBulk first records more than a leader would send to a member itself.
func startBulk(c *harness.Cluster) *harness.Producer {
	const history = 14 << 20
	return c.Producer(c.Record("bulk", client.StartOptions{}), bulk).Send(history / bulk.Size).Start()
}

func TestProducersAreSlowedUntilTheClusterHasAVoterToSpare(t *testing.T) {
	t.Parallel()
	for name, mend := range map[string]func(c *harness.Cluster, dead *harness.Member) *harness.Member{
		"a newcomer": func(c *harness.Cluster, dead *harness.Member) *harness.Member {
			c.Forget(dead)
			return c.Join("n4", append([]string{"--replace", dead.Name}, slowerThanBulk...)...)
		},
		"a voter that comes back": func(_ *harness.Cluster, dead *harness.Member) *harness.Member {
			dead.Flags = append(dead.Flags, slowerThanBulk...)
			dead.Start()
			return dead
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t, harness.Options{})
			dead := c.Others(c.Leader())[0]
			dead.Kill()
			heavy := startBulk(c)
			light := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{Rate: 100}).Start()

			mender := mend(c, dead)
			status := c.WaitStatus("a pace", func(status client.Status) bool { return status.Pacing != nil })
			saysSo := strings.Contains(strings.Join(status.Problems, "\n"), "are slowed to")
			if status.Pacing.For != mender.Name || !saysSo {
				t.Errorf("status has %+v and %q", status.Pacing, status.Problems)
			}
			leader := c.Member(status.Leader)
			awaitMetric(t, "producer_pace_bytes_per_second", 1, math.MaxFloat64, leader)

			if status = waitOnlyVoters(c); status.Pacing != nil {
				t.Errorf("a healthy cluster has %+v", status.Pacing)
			}
			awaitMetric(t, "producer_wait_seconds_total", 0.001, math.MaxFloat64, leader)
			awaitMetric(t, "producer_pace_bytes_per_second", 0, 0, c.Members...)
			for _, p := range []*harness.Producer{heavy, light} {
				p.Stop()
				c.Intact(p)
			}
		})
	}
}

func TestAReplicationIsSlowedLikeAProducer(t *testing.T) {
	t.Parallel()
	source, backup := harness.New(t, harness.Options{Members: 1}), harness.New(t, harness.Options{})
	returning := backup.Others(backup.Leader())[0]
	returning.Kill()
	heavy := startBulk(source)
	options := client.ReplicateOptions{Source: source.Addresses(), Channel: "bulk", Follow: true}
	id := succeeds(backup.Client().Replicate(t.Context(), options))(t).ID
	awaitCopy(t, backup.Client(), id, "the copy to go live", func(r client.Recording) bool { return r.Replication.Live })

	returning.Flags = append(returning.Flags, slowerThanBulk...)
	returning.Start()
	awaitMetric(t, "producer_wait_seconds_total", 0.5, math.MaxFloat64, backup.Members...)
	heavy.Stop()
	awaitCopy(t, backup.Client(), id, "a whole copy", func(r client.Recording) bool { return r.End == heavy.End() })
}

func TestWithAVoterToSpareNobodyIsSlowedAndStatusPromisesNoEnd(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	heavy := startBulk(c)
	// So slow that the load outruns it on a busy machine too, and yet fast enough that slowing the load would help.
	newcomer := c.Join("n4", "--catch-up-rate", "2MiB")
	c.WaitStatus("n4 not to gain", func(status client.Status) bool {
		progress := seatOf(status, newcomer).CatchUp
		return progress != nil && progress.NotGaining && progress.GrowthBytesPerSecond > 0
	})
	heavy.WaitMore(4 * bulk.Rate) // twice as long as a leader takes to decide
	awaitMetric(t, "producer_wait_seconds_total", 0, 0, c.Members...)
	heavy.Stop()
}
