package sim

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
)

// A leader that has been replaced, and does not know it yet, lacks the newest recordings.
func TestDeposedLeaderDeniesNoRecording(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newWorld(t, 1, 3), t.Context()
		old := w.nodes[0]
		old.config.ElectionTimeout = 1200 * time.Millisecond
		w.startAll()
		stale, fresh := w.client(patience), w.client(patience)
		w.awaitHealthy(stale)
		w.eventually("the client to call the slow member", lookEvery, func() error {
			_, err := stale.TransferLeader(ctx, old.name)
			if err == nil && w.awaitHealthy(stale) != old {
				return errors.New("another leads")
			}
			return err
		})

		own := touching(old)
		defer w.network.Hold(func(f memnet.Flow) bool { return own(f) && betweenMembers(f) })()
		recording, err := fresh.Start(ctx, "orders", 1, client.StartOptions{})
		w.must(err)
		publisher, err := stale.Publisher(ctx, recording.ID, client.PublisherOptions{Name: "gateway"})
		w.must(err)
		w.must(publisher.Close(ctx))
	})
}
