package tests

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// awaitProblem returns a degraded status that has a problem line with all of the words.
func awaitProblem(c *harness.Cluster, words ...string) client.Status {
	return c.WaitStatus(strings.Join(words, " ... "), func(s client.Status) bool {
		named := slices.ContainsFunc(s.Problems, func(problem string) bool {
			return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(problem, word) })
		})
		return named && s.Health == client.Degraded
	})
}

func stateOf(s client.Status, m *harness.Member) client.MemberState {
	at := slices.IndexFunc(s.Members, func(seat client.Member) bool { return seat.Name == m.Name })
	return s.Members[at].State
}

func TestALeaderThatOnlyHeartbeatsIsDeposed(t *testing.T) {
	t.Parallel()
	type fault func(*harness.Cluster, *harness.Member) (release func())
	// A status is large too, so the clients' flows are left alone.
	large := func(direction func(*harness.Member) func(harness.Flow) bool) fault {
		return func(c *harness.Cluster, m *harness.Member) func() {
			return c.HoldLarge(func(f harness.Flow) bool { return harness.BetweenMembers(f) && direction(m)(f) })
		}
	}
	for name, row := range map[string]struct {
		fault   fault
		problem string
	}{
		"its port is deaf":             {(*harness.Cluster).DeafenPort, "nothing gets through to it"},
		"its large packets are lost":   {large(harness.From), "no working stream"},
		"large packets to it are lost": {large(harness.To), "no working stream"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t, harness.Options{Proxied: true})
			id := c.Record("orders", client.StartOptions{})
			sick := c.Leader()
			reader := c.Follow(id, nil)
			p := c.Producer(id, harness.Load{Size: 4 << 10, Rate: 200}).Start()
			p.WaitMore(20)

			release := row.fault(c, sick)
			c.Leader(sick)
			p.WaitMore(100)
			status := awaitProblem(c, sick.Name, row.problem)
			if status.CanLose != 0 || status.Leader == sick.Name {
				t.Errorf("%s leads, and the cluster can lose %d", status.Leader, status.CanLose)
			}
			p.Stop()
			reader.Saw(p)

			release()
			c.WaitHealthy()
			c.Intact(p)
		})
	}
}

func TestReadersLeaveAFollowerThatFallsBehind(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true})
	id := c.Record("orders", client.StartOptions{})
	p := c.Producer(id, harness.Load{Size: 4 << 10, Rate: 200}).Send(1)
	reader := c.Follow(id, nil)
	reader.Saw(p)
	replays, err := c.Client().Replays(c.Context())
	harness.Must(t, err)
	slow := c.Member(replays[0].Member)
	if slow == c.Leader() {
		c.MakeLeader(c.Others(slow)[0])
	}

	// At this rate what is sent below would take the follower many times the patience of any wait.
	// Its replays are slow too, since one redial would otherwise let it catch up from a peer.
	messages := func(f harness.Flow) bool {
		carriesBatches := f.Path == "/v1/peer/follow" || f.Path == "/v1/peer/replay"
		return f.To == slow.Name && carriesBatches
	}
	release := c.Throttle(messages, 200<<10)
	p.Send(8000)
	reader.Saw(p)
	status := awaitProblem(c, slow.Name)
	if stateOf(status, slow) == client.MemberLive || status.CanLose != 0 {
		t.Errorf("%s is %s, and the cluster can lose %d", slow.Name, stateOf(status, slow), status.CanLose)
	}
	awaitProbe(t, slow, "/readyz", http.StatusServiceUnavailable, slow.Name)

	release()
	c.WaitHealthy()
	c.Intact(p)
}
