package sim

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
)

// withProducer runs a story on a healthy cluster. publish returns once one more message is acknowledged.
func withProducer(t *testing.T, members int, story func(w *world, c *client.Client, publish func())) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newWorld(t, 1, members), t.Context()
		w.startAll()
		c := w.client(patience)
		recording, err := c.Start(ctx, "orders", 1, client.StartOptions{})
		w.must(err)
		publisher, err := c.Publisher(ctx, recording.ID, client.PublisherOptions{})
		w.must(err)
		defer publisher.Close(ctx)
		story(w, c, func() {
			_, err := publisher.Publish(ctx, []byte("order"))
			w.must(err)
		})
	})
}

func TestASilentLeaderHoldsAProducerUpForOneTimeout(t *testing.T) {
	timeout := cluster.DefaultConfig().ElectionTimeout
	for _, members := range []int{3, 5} {
		// The silence begins at different phases of the heartbeats, and of the client's looks.
		for _, after := range []time.Duration{10 * ms, 45 * ms, 80 * ms} {
			t.Run(fmt.Sprintf("%d members, after %v", members, after), func(t *testing.T) {
				withProducer(t, members, func(w *world, c *client.Client, publish func()) {
					leader := w.awaitHealthy(c)
					publish()
					time.Sleep(after)
					defer w.network.Hold(touching(leader))()
					began := time.Now()
					publish()
					if took := time.Since(began); took > timeout+timeout/10 {
						w.t.Errorf("the failover took %v of simulated time", took)
					}
				})
			})
		}
	}
}

func TestAFollowerThatHearsNothingDeposesNobody(t *testing.T) {
	withProducer(t, 3, func(w *world, c *client.Client, publish func()) {
		leader := w.awaitHealthy(c)
		before, err := c.Status(w.t.Context())
		w.must(err)
		for _, follower := range w.nodes {
			if follower == leader {
				continue
			}
			// It still reaches the other follower, and so can ask for its opinion.
			atLeader, atFollower := touching(leader), touching(follower)
			mend := w.network.Hold(func(f memnet.Flow) bool { return atLeader(f) && atFollower(f) })
			time.Sleep(3 * time.Second)
			publish()
			mend()
			w.awaitHealthy(c)
		}
		after, err := c.Status(w.t.Context())
		w.must(err)
		if after.Epoch != before.Epoch {
			w.t.Errorf("%s led in epoch %d, and now %s leads in epoch %d",
				before.Leader, before.Epoch, after.Leader, after.Epoch)
		}
	})
}
