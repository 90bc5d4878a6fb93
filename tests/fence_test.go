package tests

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// startWithStubbornMember starts an unstarted cluster, and returns its leader. That one goes on
// leading, for as long as a test lasts, unless it hears of a later term.
func startWithStubbornMember(c *harness.Cluster) *harness.Member {
	stubborn := c.Members[2]
	stubborn.Flags = append(stubborn.Flags, "--election-timeout", "2m")
	for _, m := range c.Others(stubborn) {
		m.Flags = append(m.Flags, "--election-timeout", "1s") // longer than a leader leaves an idle follower
	}
	harness.Start(c.Members...)
	c.WaitHealthy()
	c.MakeLeader(stubborn)
	return stubborn
}

// strandLeader imposes a partition at a moment when the stubborn member leads and takes p's appends.
func strandLeader(t *testing.T, c *harness.Cluster, stubborn *harness.Member, p *harness.Producer, partition func()) {
	t.Helper()
	harness.Eventually(t, stubborn.Name+" to be cut off while it leads", func() error {
		c.Heal()
		c.MakeLeader(stubborn)
		before, _ := stubborn.View()
		p.Send(1)
		for _, m := range c.Members {
			m.WaitWritten(p.Recording, p.End())
		}
		partition()
		now, err := stubborn.View()
		if err == nil && (now.Leader != now.Member || now.Term != before.Term) {
			err = errors.New("it was deposed first")
		}
		return err
	})
}

// keepClientsWith hides the other members, so that clients never learn of a later leader.
func keepClientsWith(c *harness.Cluster, m *harness.Member) (release func()) {
	return c.Hold(func(f harness.Flow) bool {
		return (f.From == harness.Clients || f.To == harness.Clients) && f.From != m.Name && f.To != m.Name
	})
}

// Every other safeguard is kept out of the way: the old leader never hears that it was deposed, its
// live stream is open to both followers, and no later span disowns what it sends.
func TestAWokenLeaderGetsNothingAcknowledged(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true, Unstarted: true})
	old := startWithStubbornMember(c)
	id := c.Record("orders", client.StartOptions{})
	before, stale := c.Producer(id, harness.Load{}).Send(100), c.Producer(id, harness.Load{})

	var allowTakeover func()
	strandLeader(t, c, old, before, func() {
		c.Hold(func(f harness.Flow) bool {
			return f.From != harness.Clients && f.To != harness.Clients && (f.From == old.Name || f.To == old.Name) && f.Path != "/v1/peer/follow"
		})
		allowTakeover = c.Hold(func(f harness.Flow) bool { return f.From != old.Name && f.To != old.Name && f.Path != "/v1/peer/raft" })
	})
	status, err := old.Status()
	harness.Must(t, err)
	old.Freeze()
	for _, m := range c.Others(old) {
		harness.WaitFor(t, m.Name+" to apply a newer epoch", func() bool {
			now, err := m.Status()
			return err == nil && now.Epoch > status.Epoch
		})
	}
	follower := c.Others(old, c.Leader(old))[0]
	follower.PowerLoss(harness.DropUnsynced)
	follower.Start()

	old.Thaw()
	stale.Queue(3)
	old.WaitWritten(id, before.End()+1)
	time.Sleep(2 * time.Second) // that nothing happens is no condition to wait for
	_ = stale.Abandon()
	if stale.Acked() > 0 {
		t.Errorf("the old leader had %d messages acknowledged", stale.Acked())
	}
	for _, m := range c.Others(old) {
		if end := m.Written(id); end > before.End() {
			t.Errorf("%s appended up to %d for the old leader, past the fence at %d", m.Name, end, before.End())
		}
	}
	if view, err := old.View(); err != nil || view.Leader != view.Member {
		t.Errorf("the old leader gave up (%v), so the fence was not tested", err)
	}

	// With one of the others suspect, the new span needs the old leader's word.
	allowTakeover()
	c.Heal()
	after := c.Producer(id, harness.Load{}).Send(100)
	c.WaitHealthy()
	c.Intact(before, stale, after)
	c.SameSegments(id)
}

func TestAMajorityThatMayHaveLostMessagesWaitsForTheirHolder(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	id := c.Record("orders", client.StartOptions{})
	p := c.Producer(id, harness.Load{}).Send(10)
	holder := c.Leader()
	forgetful, laggard := c.Others(holder)[0], c.Others(holder)[1]
	laggard.Kill()
	p.Send(100)

	holder.Freeze()
	forgetful.PowerLoss(harness.DropUnsynced)
	harness.Start(forgetful, laggard)
	status := c.WaitStatus("the new leader's verdict", func(s client.Status) bool {
		return s.Leader != "" && (s.Health != client.Unavailable || s.Recordings[0].State == client.RecordingBlocked)
	})
	recording := status.Recordings[0]
	if recording.State != client.RecordingBlocked {
		t.Fatalf("the recording is %s and ends at %d, though %d messages were acknowledged", recording.State, recording.End, p.Acked())
	}
	if !strings.Contains(recording.Blocked, "waiting for "+holder.Name) || !strings.Contains(recording.Blocked, forgetful.Name+" lost power") {
		t.Errorf("the reason does not name %s and %s: %s", holder.Name, forgetful.Name, recording.Blocked)
	}
	p.Queue(1)
	if result := c.Run("intruder\n", "record", "orders", "--timeout", "1s"); result.Code != 1 || p.Acked() != 110 {
		t.Fatalf("a blocked recording took messages: %d acknowledged, and record said %+v", p.Acked(), result)
	}

	holder.Thaw()
	p.Send(10)
	if losses := c.WaitHealthy().Recordings[0].PossibleLosses; len(losses) > 0 {
		t.Errorf("the recording notes possible losses: %v", losses)
	}
	c.Intact(p)
}
