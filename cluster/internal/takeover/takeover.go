// Package takeover decides where a recording goes on after a change of leader or voters. It is a
// function of what the members report.
package takeover

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Tail is what one member holds of one recording, reported after it applied the fence.
type Tail struct {
	Member  catalog.MemberID
	End     batch.Position
	Suspect bool
	// Unsure softens Suspect: nothing shows a loss, as after a torn tail or a move to another disk.
	Unsure bool
	Damage []batch.Position
}

// IntactEnd is where the tail ends, or else its first damage in the last span. The member is asked
// to repair that before its copy helps to commit the span's messages.
func (t Tail) IntactEnd(r *catalog.Recording) batch.Position {
	end := t.End
	for _, damage := range t.Damage {
		if damage >= r.LastSpan().First {
			end = min(end, damage)
		}
	}
	return end
}

// Majority is the least number of voters that is more than half.
func Majority(voters int) int { return voters/2 + 1 }

// Choose returns the position up to which messages may have been acknowledged. That is certain only
// if the tails include a trusted witness of every possible commit.
func Choose(r *catalog.Recording, tails []Tail) (target batch.Position, certain bool) {
	target = r.Settled()
	for _, tail := range tails {
		target = max(target, tail.End)
	}
	last := r.LastSpan()
	unheard := Unheard(r, tails)
	// A commit needs a majority, and the leader always among them.
	return target, len(unheard) < Majority(len(last.Voters)) || !slices.Contains(unheard, last.Leader)
}

// Unheard lists the last span's voters that are silent or suspect. If none is, those that are only
// unsure count as heard: whatever one may have lost, another voter held too, and the longest tail has it.
func Unheard(r *catalog.Recording, tails []Tail) (unheard []catalog.MemberID) {
	var unsure []catalog.MemberID
	for _, voter := range r.LastSpan().Voters {
		at := slices.IndexFunc(tails, func(t Tail) bool { return t.Member == voter })
		switch {
		case at >= 0 && tails[at].Unsure:
			unsure = append(unsure, voter)
		case at < 0 || tails[at].Suspect:
			unheard = append(unheard, voter)
		}
	}
	if len(unheard) > 0 {
		unheard = append(unheard, unsure...)
	}
	slices.Sort(unheard)
	return unheard
}

// Salvage returns the longest tail that can still be brought to a majority, for when a loss has
// been accepted. Damage ends a tail only where it stands in the way of that copy.
func Salvage(r *catalog.Recording, tails []Tail, leader catalog.MemberID, voters []catalog.MemberID) batch.Position {
	var ends []batch.Position
	everywhere := catalog.Unbounded
	for _, tail := range tails {
		if slices.Contains(voters, tail.Member) {
			ends = append(ends, tail.End)
		}
		if tail.Member == leader {
			everywhere = tail.End
		}
	}
	everywhere = max(min(everywhere, HeldByMajority(ends, len(voters))), r.Start)
	target := everywhere
	for _, tail := range tails {
		end := tail.End
		for _, damage := range tail.Damage {
			if damage >= everywhere {
				end = min(end, damage)
			}
		}
		target = max(target, end)
	}
	return target
}

// HeldByMajority returns the highest position that a majority of the voters has reached, given the
// ends of some of them. It reorders ends.
func HeldByMajority(ends []batch.Position, voters int) batch.Position {
	if len(ends) < Majority(voters) {
		return 0
	}
	slices.Sort(ends)
	return ends[len(ends)-Majority(voters)]
}
