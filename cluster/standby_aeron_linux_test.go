package cluster

import (
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestAStandbyHasAnAeronStreamsFramesAndASwitchStopsItsRecording(t *testing.T) {
	t.Parallel()
	source, standby := newRig(t, 1), newRig(t, 1)
	const start = catalog.BytePosition(4096)
	tape := source.join(source.subscribe(40123, nil), 7, start).send(3 * segment).pad()
	options := client.StandbyOptions{Source: []string{source.nodes[0].config.Listen}, Delay: new(time.Duration(0))}
	must(standby.client.StartStandby(standby.ctx, options))
	awaitFrames := func(r *rig) {
		r.await("the frames", func() bool {
			positions, err := r.service().AeronPositions(r.ctx, admin, tape.id)
			return err == nil && positions.End.Byte == tape.end
		})
	}
	awaitFrames(standby)
	tape.send(4 * segment).pad()
	awaitFrames(standby)

	must(standby.client.Promote(standby.ctx))
	source.await("its new role", func() bool { return must(source.client.Site(source.ctx)).State == client.StandbyLive })
	for _, r := range []*rig{standby, source} {
		equal(r, "the state", must(r.client.Describe(r.ctx, tape.id)).State, client.RecordingStopped)
		equal(r, "the subscriptions", len(must(r.client.AeronSubscriptions(r.ctx))), 0)
		r.replays(r.service(), tape.id, tape, start, tape.end)
	}
}
