package plane

import (
	"errors"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

func TestAProducerOnAStoppedRecordingHearsOfALaterCut(t *testing.T) {
	r := newRig(t, self)
	first := r.connect(wire.PublishOpen{Producer: anonymous})
	for sequence := range batch.Sequence(3) {
		must(t, first.send(sequence))
	}
	r.hearHeld(1, 3)
	acked := catalog.Cursor{Position: 3, Span: r.span()}
	r.apply(catalog.Mutation{Recording: orders, Stop: &catalog.Stop{Span: r.span(), At: 3}})
	r.CopyUpTo(t.Context(), []api.Want{{Recording: orders, End: 3, Synced: true}}, time.Minute)

	again := r.connect(wire.PublishOpen{Producer: anonymous, Acked: acked, ResendBelow: 4})
	r.apply(catalog.Mutation{Recording: orders, Truncate: &catalog.Truncate{At: 2}})
	if err := again.send(3); !errors.Is(err, fault.Truncated) {
		t.Errorf("with 3 messages acknowledged and 2 left, the producer got %v", err)
	}
}
