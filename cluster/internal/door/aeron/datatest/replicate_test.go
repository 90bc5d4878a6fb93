package datatest

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
)

func TestACopyStopsOnceItsKilledMemberIsBackOrRemoved(t *testing.T) {
	t.Parallel()
	source, p := start(t, 1, nil).members[0], publish(t, small, 7)
	original := connect(t, source).record(p.channel())
	r := start(t, 3, nil)
	leader, followers := r.roles()
	copier, watcher := followers[0], connect(t, leader)

	into := int64(control.Null)
	for _, then := range []func(){
		copier.start,
		func() {
			must(t, r.client.RemoveMember(t.Context(), copier.config.Name))
		},
	} {
		r.awaitHealthy()
		s := connect(t, copier)
		s.ask(control.Replicate, func(request *control.Request) {
			request.Recording, request.Destination = int64(original), into
			request.Channel, request.Stream = unicast(source.door), control.RequestStream
		})
		into = s.signal(control.SignalExtend).Recording
		copied, end := catalog.RecordingID(into), p.offer(50)
		await(t, "the frames", func() bool { return watcher.ask(control.RecordingPosition, about(copied)) == int64(end) })

		copier.kill()
		then()
		await(t, "the copy to stop", func() bool { return watcher.ask(control.StopPosition, about(copied)) == int64(end) })
		watcher.replay(copied, -1, -1).finish(p, end)
	}
}
