package sim

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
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

// A leader sends a batch on before it writes it, so only the others hold one that it had no room for. It cannot take
// a copy either, and may well be the first to answer its successor.
func TestARecordingGoesOnWithoutTheQuickestMemberIfThatHasNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newWorld(t, 1, 3), t.Context()
		w.startAll()
		c := w.client(patience)
		recording, err := c.Start(ctx, "orders", 1, client.StartOptions{SyncLevel: 1})
		w.must(err)
		old := w.awaitHealthy(c)
		publisher, err := c.Publisher(ctx, recording.ID, client.PublisherOptions{})
		w.must(err)
		defer publisher.Close(ctx)

		avoidsOld := func(f memnet.Flow) bool { return betweenMembers(f) && !touching(old)(f) }
		defer w.network.Delay(avoidsOld, 40*ms)()
		defer old.disk.UseUpInodes()()
		began := time.Now()
		_, err = publisher.Publish(ctx, []byte("the first of a segment"))
		w.must(err)
		if took := time.Since(began); took > time.Second {
			t.Errorf("the message took %v of simulated time", took)
		}
	})
}
