package sim

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
)

// Before the fence, the source's leader checks that it can reach the standby. Losing its seat says nothing of that.
func TestASwitchGoesOnWhenTheSourceChangesLeaderDuringItsCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newWorld(t, 1, 3), t.Context()
		near, far := w.nodes[0].site.machines, w.addSite("B", 1).machines
		w.startAll()
		source, standby := w.clientOf(near, patience), w.clientOf(far, patience)
		old := w.awaitHealthy(source)
		_, err := standby.StartStandby(ctx, client.StandbyOptions{Source: []string{old.address()}})
		w.must(err)
		w.awaitHealthy(standby)

		defer w.network.Hold(func(f memnet.Flow) bool { return f.ToPort && f.From == old.host && f.To == far[0].host })()
		promoted := make(chan error, 1)
		go func() {
			_, err := standby.Promote(ctx)
			promoted <- err
		}()
		time.Sleep(500 * ms)
		next := slices.IndexFunc(near, func(n *node) bool { return n != old })
		_, err = source.TransferLeader(ctx, near[next].name)
		w.must(err)
		w.must(<-promoted)
	})
}
