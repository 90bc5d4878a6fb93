package sim

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// A member with no room to note a suspicion deletes its list of them, which makes it suspect in every recording.
func TestASuspicionOnAFullDiskDoesNotSpreadOnceThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newWorld(t, 1, 1), t.Context()
		w.startAll()
		only, c := w.nodes[0], w.client(patience)
		_, err := c.Start(ctx, "quotes", 1, client.StartOptions{})
		w.must(err)
		orders, err := c.Start(ctx, "orders", 1, client.StartOptions{SyncLevel: 1})
		w.must(err)

		losePower(rand.New(rand.NewPCG(1, 0)), only)
		makeRoom := only.disk.UseUpInodes()
		only.start()
		time.Sleep(time.Second)
		makeRoom()
		time.Sleep(time.Second)
		kill(only)
		only.start()
		w.must(c.AppendAt(ctx, orders.ID, 0, []byte("order")))
	})
}
