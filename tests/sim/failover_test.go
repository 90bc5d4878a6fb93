package sim

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
)

// TestFailover is the smallest use of the simulated machine: three members, and the leader is killed.
func TestFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newWorld(t, 1, 3), t.Context()
		w.startAll()
		c := w.client(patience)
		recording, err := c.Start(ctx, "orders", 1, client.StartOptions{})
		w.must(err)
		publisher, err := c.Publisher(ctx, recording.ID, client.PublisherOptions{})
		w.must(err)
		defer publisher.Close(ctx)
		var sent []string
		publish := func(count int) {
			for range count {
				message := fmt.Sprint("order ", len(sent))
				position, err := publisher.Publish(ctx, []byte(message))
				w.must(err)
				if int(position) != len(sent) {
					t.Fatalf("%q is at position %d", message, position)
				}
				sent = append(sent, message)
			}
		}
		publish(100)

		before, err := c.Status(ctx)
		w.must(err)
		leader := w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return n.name == before.Leader })]
		killed := time.Now()
		kill(leader)
		publish(1)
		// The survivors find the port closed, and so need not wait for the election timeout.
		if took := time.Since(killed); took >= cluster.DefaultConfig().ElectionTimeout {
			t.Errorf("the failover took %v of simulated time", took)
		}
		publish(100)

		leader.start()
		for _, n := range w.nodes {
			reader, err := c.Replay(ctx, recording.ID, client.ReplayOptions{Member: n.name})
			w.must(err)
			var read []string
			for message, err := range reader.Messages(ctx) {
				w.must(err)
				read = append(read, string(message.Data))
			}
			reader.Close()
			if !slices.Equal(read, sent) {
				t.Errorf("%s has %q, and not the %d messages that were sent", n.name, read, len(sent))
			}
		}
	})
}
