package aeron_test

import (
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
)

func TestAReplicationShowsItsCredentialsToASecuredSource(t *testing.T) {
	t.Parallel()
	source := newMember(t)
	source.setTokens("app write aeron", "backup read aeron")
	app := connect(t, source.start().aeron, secretOf("app"))
	original := app.record("", "one")
	end := app.stop(original).Position

	c := connect(t, newMember(t).start().aeron, "")
	replicateAs := func(name string) {
		c.ask(control.Replicate, func(r *control.Request) {
			r.Recording, r.Channel, r.Stream = original.id, endpoint(source.aeron), control.RequestStream
			r.Credentials = secretOf(name)
		})
	}
	replicateAs("nobody")
	wantRefusal(t, expect[*control.Response](t, c.responses).Err(), control.ReplicationConnectionFailure, "tokens file")
	c.signal(control.SignalReplicateEnd)

	replicateAs("backup")
	c.signal(control.SignalReplicate)
	c.signal(control.SignalExtend)
	if synced := c.signal(control.SignalSync); synced.Position != end {
		t.Errorf("the copy ends at %d, and not at %d", synced.Position, end)
	}
}
