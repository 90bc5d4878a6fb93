package service

import (
	"errors"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

func TestAProducerHearsOfACutInTheDayBeforeItsPosition(t *testing.T) {
	c := &catalog.Catalog{}
	apply := func(m catalog.Mutation) {
		t.Helper()
		m.Epoch = c.Epoch.Number
		var err error
		if c, _, err = c.Apply(c.Index+1, m); err != nil {
			t.Fatal(err)
		}
	}
	apply(catalog.Mutation{OpenEpoch: &catalog.OpenEpoch{Leader: "n1.x", Voters: []catalog.MemberID{"n1.x"}}})
	apply(catalog.Mutation{RaiseFormat: catalog.Format2})
	apply(catalog.Mutation{Create: &catalog.Create{Channel: "orders", SegmentSize: catalog.MinSegmentSize}})
	acked := c.Recordings.Get(1).CursorAt(8)
	apply(catalog.Mutation{Recording: 1, Stop: &catalog.Stop{Span: acked.Span, At: 10}})
	apply(catalog.Mutation{Recording: 1, Truncate: &catalog.Truncate{At: 5}})
	apply(catalog.Mutation{Recording: 1, Extend: &catalog.Extend{From: 5}})
	apply(catalog.Mutation{Recording: 1, Roll: &catalog.Roll{Span: c.Recordings.Get(1).LastSpan().ID, At: 6}})
	newest := c.NewestOfChain(1)

	_, err := carryOver(c, wire.PublishOpen{Acked: acked}, newest)
	if err == nil {
		t.Fatal("the first day's cut is left to the second day, which does not know of it")
	}
	if refusal := fault.From(err, fault.Lost); refusal.Code != fault.Truncated || *refusal.Position != 5 {
		t.Errorf("the producer is told: %v", err)
	}
	sound := newest.CursorAt(8)
	if open, err := carryOver(c, wire.PublishOpen{Acked: sound}, newest); err != nil || open.Acked != sound {
		t.Errorf("an acknowledgement of the newest day becomes %v: %v", open.Acked, err)
	}
	standby := *c
	standby.Site.Role = catalog.SiteStandby
	if _, err := carryOver(&standby, wire.PublishOpen{Acked: acked}, newest); !errors.Is(err, fault.Standby) {
		t.Errorf("a standby judges the producer's history: %v", err)
	}
}
