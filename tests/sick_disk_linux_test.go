package tests

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// withOneDisk starts a cluster whose first member has a disk of its own.
func withOneDisk(t *testing.T, flags ...string) (*harness.Cluster, *harness.Member, *harness.Disk) {
	c := harness.New(t, harness.Options{Unstarted: true, Flags: flags})
	m := c.Members[0]
	disk := m.MountDisk()
	harness.Start(c.Members...)
	c.WaitHealthy()
	return c, m, disk
}

func TestALeaderWhoseDiskKeepsStallingIsDeposedAndNotChosenAgain(t *testing.T) {
	t.Parallel()
	c, sick, disk := withOneDisk(t)
	c.MakeLeader(sick)
	id := c.Record("orders", client.StartOptions{SyncLevel: catalog.SyncData})
	reader := c.Follow(id, nil)
	p := c.Producer(id, harness.Load{Rate: 200}).Start()
	p.WaitMore(20)

	release := disk.KeepStalling(2*time.Second, 200*time.Millisecond)
	c.Leader(sick)
	p.WaitMore(100)
	if status := awaitProblem(c, sick.Name, "disk"); status.CanLose != 0 {
		t.Errorf("the cluster can lose %d", status.CanLose)
	}
	awaitMetric(t, "disk_slow", 1, 1, sick)
	if _, err := c.Client().TransferLeader(c.Context(), sick.Name); !errors.Is(err, client.ErrConflict) {
		t.Errorf("a handover to the sick member gave %v", err)
	}
	p.Stop()
	reader.Saw(p)

	release()
	c.Intact(p)
	if !sick.Running() {
		t.Error("the member has exited")
	}
}

func TestAMemberWithAHungDiskGivesTheClustersStatusAndNotItsOwn(t *testing.T) {
	t.Parallel()
	c, hung, disk := withOneDisk(t)
	others := c.Others(hung)
	c.MakeLeader(others[0])
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{Rate: 200}).Start()
	p.WaitMore(20)

	release := disk.Hang()
	c.MakeLeader(others[1])
	p.WaitMore(100)
	awaitProbe(t, hung, "/readyz", http.StatusServiceUnavailable, "disk")
	status, err := hung.Status()
	harness.Must(t, err)
	if status.Health != client.Degraded || status.Leader == "" || stateOf(status, hung) == client.MemberLive {
		t.Errorf("the member with the hung disk says: %+v", status)
	}
	release()
	p.Stop()
	c.Intact(p)
}

// With its followers' timers that long, the leader is left alone as it is by followers of the earlier release.
func TestAtFormat1ALeaderWhoseDiskHangsExits(t *testing.T) {
	t.Parallel()
	c, hung, disk := withOneDisk(t, "--max-format", "1", "--disk-timeout", "1s", "--election-timeout", "2s")
	c.MakeLeader(hung)
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{Rate: 200}).Start()
	p.WaitMore(20)

	release := disk.Hang()
	harness.WaitFor(t, "the leader to give way", func() bool { return strings.Contains(hung.Log(), "gives way") })
	release()
	if ended := hung.Process().Wait(); ended.Code == 0 {
		t.Error("the leader has exited as if all were well")
	}
	p.WaitMore(100)
	p.Stop()
	hung.Start()
	c.Intact(p)
}
