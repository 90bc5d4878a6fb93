package rules

import (
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

func TestWhichNamesAreSpare(t *testing.T) {
	// The claims have their place in this list as id and generation.
	uses := []NameUse{
		1: {Wrote: true, End: 100},
		2: {},
		3: {Wrote: true, End: 40, Connected: true},
		4: {Wrote: true, End: 110}, // detached
		5: {Wrote: true, End: 50},
		6: {Wrote: true, End: 130},
		7: {}, // has just been claimed
	}
	r := &catalog.Recording{DeletedBelow: 100, Start: 120, Claims: map[string]catalog.Claim{}}
	for i := 1; i < len(uses); i++ {
		r.Claims[string(rune('a'+i))] = catalog.Claim{Producer: batch.ProducerID(i), Generation: catalog.Index(i)}
	}
	useOf := func(id batch.ProducerID) NameUse { return uses[id] }
	if got := SpareClaims(r, useOf); !slices.Equal(got, []catalog.Index{2, 5, 1}) {
		t.Errorf("the spare claims are %v", got)
	}
	r.Replication = &catalog.Replication{State: catalog.ReplicationRunning}
	if got := SpareClaims(r, useOf); !slices.Equal(got, []catalog.Index{2, 5, 1, 4, 6}) {
		t.Errorf("in a copy, the spare claims are %v", got)
	}
}
