package service

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
)

func TestAnEventsDetailNamesNothingThatIsHidden(t *testing.T) {
	c := &catalog.Catalog{}
	apply := func(m catalog.Mutation) *catalog.Event {
		m.Epoch = c.Epoch.Number
		next, _, err := c.Apply(c.Index+1, m)
		if err != nil {
			t.Fatal(err)
		}
		c = next
		return c.Events.Get(uint64(c.LastEvent))
	}
	apply(catalog.Mutation{OpenEpoch: &catalog.OpenEpoch{Leader: "n1", Voters: []catalog.MemberID{"n1"}}})
	apply(catalog.Mutation{Create: &catalog.Create{Channel: "rates/old", SegmentSize: 1 << 20, Tag: 1}})
	apply(catalog.Mutation{Create: &catalog.Create{Channel: "rates/other", SegmentSize: 1 << 20, Tag: 2}})
	atFormat1 := apply(catalog.Mutation{Recording: 1, Rename: "rates/a"})
	apply(catalog.Mutation{RaiseFormat: catalog.Format2})
	fromHidden := apply(catalog.Mutation{Recording: 1, Rename: "fx/a"})
	fromOwn := apply(catalog.Mutation{Recording: 1, Rename: "fx/b"})

	desk := Caller{Caller: access.Grants("read:fx/*").Holder("desk")}
	admin := Caller{Caller: access.Caller{Role: access.Admin}}
	for event, want := range map[*catalog.Event]string{
		atFormat1: "", fromHidden: "", fromOwn: "from fx/a",
		{Kind: catalog.EventMigrated, Detail: "to recording 1", OtherRecording: 1}: "to recording 1",
		{Kind: catalog.EventMigrated, Detail: "to recording 2", OtherRecording: 2}: "",
	} {
		if got := desk.detailOf(c, event); got != want || admin.detailOf(c, event) != event.Detail {
			t.Errorf("%q is shown as %q", event.Detail, got)
		}
	}
}
