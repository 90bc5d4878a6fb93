package tests

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestMembersFindTheirForgottenConnections(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true})
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Start()
	var askers sync.WaitGroup
	for _, m := range c.Members {
		for range 8 {
			askers.Go(func() { _, _ = m.Status() }) // only to fill the members' pools
		}
	}
	askers.Wait()
	leader := c.Leader()
	follower := c.Others(leader)[0]
	webAsk(t, http.MethodGet, follower, "/v1/recordings", "")

	c.ForgetConnections(harness.BetweenMembers)
	// The follower passes this on, and would wait for ever on a connection from its pool.
	harness.Eventually(t, "an answer through a follower", func() error {
		answer, err := webTry(http.MethodGet, follower.Listen, "/v1/recordings", "")
		if err == nil && answer.status != http.StatusOK {
			err = fmt.Errorf("%d %s", answer.status, answer.body)
		}
		return err
	})
	// A follower may replace its connections before it has proof that they are dead. The leader's are for Raft,
	// and stay open until then.
	harness.WaitFor(t, "the leader to count dead connections to a follower", func() bool {
		counted := scrapeOf(t, leader)
		return slices.ContainsFunc(c.Others(leader), func(m *harness.Member) bool {
			return counted[fmt.Sprintf("tapedeck_peer_dead_connections_total{peer=%q}", m.Name)] > 0
		})
	})
	p.WaitMore(100)
	c.WaitHealthy()
	p.Stop()
	c.Intact(p)
}

func TestHeartbeatsOvertakeLostPackets(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true})
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Start()
	lossy := c.Others(c.Leader())[0]
	release := c.LosePackets(harness.Touching(lossy), 0.05)
	awaitMetric(t, fmt.Sprintf("peer_resends_total{peer=%q}", lossy.Name), 2, math.Inf(1), c.Members...)
	release()
	p.WaitMore(100)
	p.Stop()
	c.Intact(p)
}
