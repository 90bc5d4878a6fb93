package clustertest_test

import (
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
)

// publishThroughACrash is the body of a test.
func publishThroughACrash(t *testing.T) {
	ctx := t.Context()
	c := clustertest.Start(t, clustertest.Options{})

	orders, err := c.Client().Start(ctx, "orders", 1, client.StartOptions{})
	if err != nil {
		t.Fatal(err)
	}
	publisher, err := c.Client().Publisher(ctx, orders.ID, client.PublisherOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer publisher.Close(ctx)
	if _, err := publisher.Publish(ctx, []byte("buy 10")); err != nil {
		t.Fatal(err)
	}

	crashed := c.Leader()
	crashed.Kill()

	// The publisher finds the new leader by itself.
	position, err := publisher.Publish(ctx, []byte("sell 4"))
	if err != nil || position != 1 {
		t.Fatalf("the second order is at %d: %v", position, err)
	}

	crashed.Restart()
	c.WaitHealthy()
}

// A publisher rides out the crash of the leader.
func Example() {
	var t *testing.T // the test's own
	publishThroughACrash(t)
}
