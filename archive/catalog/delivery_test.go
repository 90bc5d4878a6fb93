package catalog

import (
	"errors"
	"reflect"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

func TestDeliveriesAreLimitedAndSurviveASnapshot(t *testing.T) {
	add := Mutation{
		Delivery: &DeliveryChange{Limit: 2, Add: &Delivery{Subscription: "audit", Recording: 2, Until: 100, Bound: 10}},
	}
	added := advance(t, fixture(t), add, add)
	add.Epoch = added.Epoch.Number
	if _, _, err := added.Apply(added.Index+1, add); !errors.Is(err, fault.Limit) {
		t.Fatalf("a third gave %v", err)
	}
	before, first, second := string(added.Encode()), added.Index-1, added.Index
	changed := advance(t, added, Mutation{Delivery: &DeliveryChange{ID: first, End: true}},
		Mutation{
			Delivery: &DeliveryChange{ID: second, Bound: new(batch.Position(20))},
		}, Mutation{Delivery: &DeliveryChange{ID: second, Take: true}})
	if string(added.Encode()) != before {
		t.Error("an earlier catalog was changed")
	}
	restored, err := decodeSnapshot(changed.Encode())
	want := []Delivery{{ID: second, Subscription: "audit", Recording: 2, Until: 100, Bound: 20, Taken: changed.Index}}
	if err != nil || !reflect.DeepEqual(restored.Deliveries, want) {
		t.Fatalf("got %+v, %v", restored, err)
	}
}

func TestEventsAreForgottenOldestFirst(t *testing.T) {
	c := fixture(t)
	known := c.LastEvent
	for i := range rememberedEvents {
		c = advance(t, c, Mutation{Recording: 2, Rename: []string{"x", "y"}[i%2]})
	}
	if events, complete := c.EventsAfter(known); !complete || len(events) != rememberedEvents || events[0].Number != known+1 {
		t.Errorf("got %d events, complete: %t", len(events), complete)
	}
	if _, complete := c.EventsAfter(known - 1); complete {
		t.Error("a forgotten event went unnoticed")
	}
}

func TestUniqueRefusesASecondCopy(t *testing.T) {
	copying := func(channel string) Mutation {
		return creation(channel, func(c *Create) { c.Unique, c.Source = true, &Source{Cluster: "other", Recording: 1} })
	}
	c, again := advance(t, fixture(t), copying("first")), copying("second")
	again.Epoch = c.Epoch.Number
	if _, _, err := c.Apply(c.Index+1, again); !errors.Is(err, fault.Unavailable) {
		t.Fatalf("got %v", err)
	}
}
