package plane

import (
	"context"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

func TestAReaderGetsNoMessageBeforeItsProducersName(t *testing.T) {
	r, leader := followerAt(t, 0)
	b := leader.batchAt(0)
	h := b.Header()
	h.Producer = batch.ProducerID(r.Reconciled().Index + 1)
	b.Stamp(h)
	leader.say(wire.Data, 1, b)

	reader := newPipe(t)
	replay := func(ctx context.Context) error {
		want := api.ReplayRange{Recording: orders, Until: 1}
		_, err := r.replica().Replay(ctx, reader.plane, want, wire.ReplayOpen{}, func(catalog.Cursor) {})
		return err
	}
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if replay(brief) == nil {
		t.Fatal("it was sent before the claim was applied")
	}
	r.apply(catalog.Mutation{Recording: orders, Claim: "gateway"})
	if must(t, replay(t.Context())); reader.count(wire.Names) != 1 {
		t.Error("it was sent without the name")
	}
}
