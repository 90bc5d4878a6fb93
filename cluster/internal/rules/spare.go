package rules

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// maxSpare is how many new names can be claimed at once in a full recording, before one has to look again.
const maxSpare = 16

// NameUse is what a leader knows of the producer that has a name.
type NameUse struct {
	Connected bool
	Wrote     bool
	// End is the position after its newest message.
	End batch.Position
}

// SpareClaims returns the generations of the claims that may make room for a new name, the quietest first.
// A name is spare if nobody is connected under it and its messages are all deleted.
func SpareClaims(r *catalog.Recording, useOf func(batch.ProducerID) NameUse) (generations []catalog.Index) {
	type candidate struct {
		generation catalog.Index
		end        batch.Position
	}
	var candidates []candidate
	oldestFirst := slices.SortedFunc(maps.Values(r.Claims), func(a, b catalog.Claim) int {
		return cmp.Compare(a.Generation, b.Generation)
	})
	for age, claim := range oldestFirst {
		use := useOf(claim.Producer)
		allDeleted := use.Wrote && r.IsDeleted(max(use.End, 1)-1)
		// A recent claim without a message belongs to a producer that is about to connect.
		neverUsed := !use.Wrote && age < len(oldestFirst)/2
		// A copy is full only because its source has released names, and it must go on.
		outrunBySource := use.Wrote && r.Replicating()
		if !use.Connected && (allDeleted || neverUsed || outrunBySource) {
			candidates = append(candidates, candidate{claim.Generation, use.End})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.end, b.end) })
	for _, spare := range candidates[:min(len(candidates), maxSpare)] {
		generations = append(generations, spare.generation)
	}
	return generations
}
