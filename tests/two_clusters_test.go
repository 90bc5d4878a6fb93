package tests

import (
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestAWipedFirstNodeJoinsItsFormerPeers(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	first, p := c.Members[0], c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Send(10)
	// The second joiner comes while the first is still at it.
	joiners := []*harness.Member{c.Add("n2", "--join", first.Address), c.Add("n3", "--join", first.Address)}
	harness.Start(joiners...)
	ours := waitOnlyVoters(c).ClusterID

	first.Wipe()
	c.Leader(first)
	first.Start()
	if now := waitOnlyVoters(c).ClusterID; now != ours {
		t.Fatalf("the cluster was %s, and is %s", ours, now)
	}
	c.Intact(p.Send(1))
}

func TestAForcedClusterNotesEveryLossAndReusesNoID(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	c.MustRun("old\n", "record", "orders", "--stop")
	c.WaitHealthy()
	survivor := c.Others(c.Leader())[0]
	survivor.Stop()
	c.MustRun("", "extend", "orders")
	c.MustRun("new\n", "record", "orders")
	fills := c.Record("fills", client.StartOptions{})
	lost := c.Others(survivor)
	harness.Kill(lost...)

	c.MustRun("", "recover", "--force-new-cluster", "--data", survivor.DataDir, "--yes")
	survivor.Start()
	status := c.WaitHealthy()
	if losses := status.Recordings[0].PossibleLosses; len(losses) != 1 || losses[0].Position != 1 {
		t.Errorf("the stopped recording notes %+v", losses)
	}
	if payroll := c.Record("payroll", client.StartOptions{}); payroll <= fills {
		t.Errorf("fills had the id %d, and payroll gets %d", fills, payroll)
	}

	harness.Start(lost...)
	harness.WaitFor(t, "a client to refuse both clusters", func() bool {
		got := c.Run("order\n", "record", "orders", "--timeout", "2s")
		return got.Code == 1 && strings.Contains(got.Stderr, "two clusters") && strings.Contains(got.Stderr, string(status.ClusterID))
	})
}

func TestARemovedMemberStaysDownAndALeftoverReplaceEvictsNobody(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	old, heir := c.Member("n3"), c.Join("n4", "--replace", "n3")
	if got := old.Process().Wait(); got.Code != 78 {
		t.Fatalf("the replaced member exited %d", got.Code)
	}
	if got := old.Spawn().Wait(); got.Code != 78 {
		t.Fatalf("its next start exited %d", got.Code)
	}
	old.Env = []string{"TAPEDECK_IDLE_WHEN_REMOVED=true"}
	old.Spawn()
	awaitLogged(t, []*harness.Member{old}, "idle until stopped", 1)
	if _, err := old.View(); err == nil || !old.Running() {
		t.Errorf("an idle member answers, or has exited: %v", err)
	}

	old.Wipe()
	old.Start()
	waitOnlyVoters(c)
	heir.Wipe()
	heir.Start()
	waitOnlyVoters(c)
	c.MustRun("", "member", "remove", "n4")
	heir.Wipe()
	heir.Start()
	if status := waitOnlyVoters(c); len(status.Members) != 4 || !old.Running() {
		t.Errorf("the members are %+v", status.Members)
	}
}
