package cluster

import (
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

func TestACopyIsDoneOnceTheLeaderAndAMajorityHoldIt(t *testing.T) {
	store, err := store.OpenStore(t.TempDir(), store.StoreOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	e := &epoch{member: &member{ctx: t.Context(), store: store}, quorum: []raftstate.Server{{ID: "leader"}, {ID: "b"}, {ID: "c"}}}
	e.identity.Store(&identity{Member: "leader"})
	type ends = map[catalog.MemberID]batch.Position
	for _, c := range []struct {
		reached ends
		done    bool
	}{
		{ends{"leader": 5, "b": 5}, true},
		{ends{"leader": 5, "b": 4, "c": 4}, false},
		{ends{"leader": 5, "learner": 5}, false},
		{ends{"leader": 4, "b": 5, "c": 5}, false},
	} {
		if met, _ := e.bringToMajority(t.Context(), nil, []api.Want{{End: 5}}, []ends{c.reached}); met[0] != c.done {
			t.Errorf("with %v, a copy up to 5 is done: %v", c.reached, met[0])
		}
	}
}
