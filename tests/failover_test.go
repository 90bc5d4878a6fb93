package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestTwentyLeadersAreKilledOrFrozenUnderAProducerAndAReader(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	id := c.Record("orders", client.StartOptions{SegmentSize: 64 << 10})
	follow := c.Spawn(harness.Command{Args: []string{"replay", "orders", "--follow"}})
	p := c.Producer(id, harness.Load{}).Start()
	p.WaitMore(1000)

	for round := range 20 {
		leader := c.Leader()
		fail, revive := leader.Kill, leader.Start
		if round%2 == 1 {
			fail, revive = leader.Freeze, leader.Thaw
		}
		fail()
		p.WaitMore(20)
		revive()
		c.WaitHealthy()
	}
	p.Stop()
	c.MustRun("", "stop", "orders")

	printed := follow.Wait()
	if printed.Code != 0 {
		t.Fatalf("replay --follow exited %d: %s", printed.Code, printed.Stderr)
	}
	c.Printed(printed.Stdout, p)
	if end := c.Intact(p); int(end) != p.Sent() {
		t.Errorf("the recording ends at %d, but %d messages were sent", end, p.Sent())
	}
	if c.SameSegments(id) == 0 {
		t.Error("no segment was sealed, so none was compared")
	}
}

func TestReadersNeverSeeWhatACutOffLeaderWrote(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true, Unstarted: true})
	old := startWithStubbornMember(c)
	id := c.Record("orders", client.StartOptions{SegmentSize: 64 << 10})
	before, abandoned := c.Producer(id, harness.Load{}), c.Producer(id, harness.Load{})
	tail := c.Follow(id, old)
	before.Send(2000)
	tail.Saw(before)

	strandLeader(t, c, old, before, func() { c.Isolate(old) })
	reconnect := keepClientsWith(c, old)
	abandoned.Queue(3)
	old.WaitWritten(id, before.End()+1)
	_ = abandoned.Abandon()
	reconnect()

	c.Leader(old)
	after := c.Producer(id, harness.Load{}).Send(2000)
	if got := tail.Position(); got > before.End() {
		t.Fatalf("the old leader's reader is at %d, past the commit position %d", got, before.End())
	}
	c.Heal()
	tail.Saw(before, after)
	c.Intact(before, after)
	c.SameSegments(id)
}

func TestEachStoppingLeaderHandsOverFirst(t *testing.T) {
	t.Parallel()
	// With a long timeout, a busy machine does not depose a leader just before it is stopped.
	c := harness.New(t, harness.Options{Flags: []string{"--election-timeout", "2s"}})
	id := c.Record("orders", client.StartOptions{SegmentSize: 64 << 10})
	reader := c.Follow(id, nil)
	p := c.Producer(id, harness.Load{}).Start()

	for _, m := range c.Members {
		c.MakeLeader(m)
		p.WaitMore(300)
		earlier := len(m.Log())
		m.Stop()
		if !strings.Contains(m.Log()[earlier:], "handing leadership over") {
			t.Errorf("%s stopped without handing over", m.Name)
		}
		for _, other := range c.Others(m) {
			if strings.Contains(other.Log(), "port is closed") {
				t.Errorf("%s found its leader gone", other.Name)
			}
		}
		p.WaitMore(100)
		m.Start()
		c.WaitHealthy()
		if strings.Contains(m.Log(), "suspect") {
			t.Errorf("%s is suspect after an orderly stop", m.Name)
		}
	}
	p.Stop()
	reader.Saw(p)
	c.Intact(p)
	c.SameSegments(id)
}

func TestARestartedFollowerKeepsWhatOnlyItAndADeadLeaderHeld(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{})
	for _, end := range []func(*harness.Member){(*harness.Member).Kill, (*harness.Member).Stop} {
		leader := c.Leader()
		holder, laggard := c.Others(leader)[0], c.Others(leader)[1]
		laggard.Kill()
		p.Send(100)

		// The holder has not heard that its last batch is committed, and must keep it regardless.
		end(holder)
		leader.Kill()
		harness.Start(holder, laggard)
		c.Intact(p)
		p.Send(1)
		leader.Start()
		c.WaitHealthy()
		c.Intact(p)
	}
}

func TestResentMessagesKeepTheirFirstPositions(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true})
	id := c.Record("orders", client.StartOptions{})
	p, q := c.Producer(id, harness.Load{}).Send(10), c.Producer(id, harness.Load{}).Send(10)
	leader := c.Leader()

	c.DropReplies(leader)
	for i, producer := range []*harness.Producer{p, q, p, q} {
		producer.Queue(1)
		for _, m := range c.Members {
			m.WaitWritten(id, client.Position(21+i))
		}
	}
	leader.Kill()
	p.Stop()
	q.Stop()
	c.Heal()
	leader.Start()

	if end := c.Intact(p, q); end != 24 || p.End() != 23 || q.End() != 24 {
		t.Errorf("the recording ends at %d and the acknowledgements at %d and %d, want 24, 23 and 24", end, p.End(), q.End())
	}
}

func TestALeaderThatIsHeardButHearsNothingIsReplaced(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true})
	id := c.Record("orders", client.StartOptions{})
	reader := c.Follow(id, nil)
	p := c.Producer(id, harness.Load{}).Start()
	p.WaitMore(100)

	leader := c.Leader()
	for _, m := range c.Others(leader) {
		c.CutOneWay(m, leader)
	}
	p.WaitMore(100)
	c.Heal()
	c.WaitHealthy()
	p.Stop()
	reader.Saw(p)
	c.Intact(p)
}

func TestFiveMembersGoOnWithoutTwo(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 5})
	id := c.Record("orders", client.StartOptions{SegmentSize: 64 << 10})
	reader := c.Follow(id, nil)
	p := c.Producer(id, harness.Load{}).Start()
	p.WaitMore(500)

	leader := c.Leader()
	lost := []*harness.Member{leader, c.Others(leader)[0]}
	harness.Kill(lost...)
	p.WaitMore(500)
	c.WaitStatus("a cluster with nothing to spare", func(s client.Status) bool { return s.Health == client.Degraded && s.CanLose == 0 })

	for _, m := range lost {
		m.PowerLoss(harness.DropUnsynced)
	}
	harness.Start(lost...)
	c.WaitStatus("a cluster that can lose two", func(s client.Status) bool { return s.Health == client.Healthy && s.CanLose == 2 })
	p.Stop()
	reader.Saw(p)
	c.Intact(p)
	c.SameSegments(id)
}

func TestKillingEveryMemberNeedsNoRecoveryStep(t *testing.T) {
	t.Parallel()
	for _, members := range []int{1, 3} {
		t.Run(fmt.Sprintf("of %d", members), func(t *testing.T) {
			t.Parallel()
			c := harness.New(t, harness.Options{Members: members})
			var producers []*harness.Producer
			for level := range client.SyncLevel(3) {
				id := c.Record(fmt.Sprintf("level-%d", level), client.StartOptions{SyncLevel: level, SegmentSize: 64 << 10})
				producers = append(producers, c.Producer(id, harness.Load{Rate: 300}).Send(1500).Start())
			}
			for range 2 {
				harness.Kill(c.Members...)
				harness.Start(c.Members...)
				for _, p := range producers {
					p.WaitMore(30)
				}
			}
			for _, p := range producers {
				p.Stop()
				c.Intact(p)
				c.SameSegments(p.Recording)
			}
			for _, recording := range c.WaitHealthy().Recordings {
				if len(recording.PossibleLosses) > 0 {
					t.Errorf("%s notes a possible loss", recording.Channel)
				}
			}
		})
	}
}
