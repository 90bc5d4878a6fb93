package rules

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Tail is what one member holds of one recording, reported after it has stopped taking the old
// leader's batches.
type Tail struct {
	Member catalog.MemberID
	End    batch.Position
	// Commit is how far the member knows the recording to be committed.
	Commit batch.Position
	// Suspect means that the member may have lost messages that it acknowledged.
	Suspect bool
	// Unsure softens Suspect: nothing shows a loss, as after a torn tail or a move to another disk.
	Unsure bool
	Damage []batch.Position
}

// IntactEnd is where the tail ends, or else its first damage in the last span. The member is asked
// to repair that before its copy helps to commit the span's messages.
func (t Tail) IntactEnd(r *catalog.Recording) batch.Position {
	return t.endBeforeDamageFrom(r.LastSpan().First)
}

// endBeforeDamageFrom overlooks any damage below a position.
func (t Tail) endBeforeDamageFrom(from batch.Position) batch.Position {
	end := t.End
	for _, damage := range t.Damage {
		if damage >= from {
			end = min(end, damage)
		}
	}
	return end
}

func tailOf(tails []Tail, member catalog.MemberID) (Tail, bool) {
	for _, tail := range tails {
		if tail.Member == member {
			return tail, true
		}
	}
	return Tail{}, false
}

func longestEnd(tails []Tail) (end batch.Position) {
	for _, tail := range tails {
		end = max(end, tail.End)
	}
	return end
}

// Target returns the position up to which messages may have been acknowledged. That is certain only
// if the tails include a trusted witness of every possible commit.
func Target(r *catalog.Recording, tails []Tail) (target batch.Position, certain bool) {
	last := r.LastSpan()
	unheard := Unheard(r, tails)
	// A commit needs a majority with the span's leader in it. If the unheard are no such group, then
	// someone who was heard has every committed message.
	couldCommitUnheard := IsMajority(len(unheard), len(last.Voters)) && slices.Contains(unheard, last.Leader)
	// Only what was committed is uploaded, and the cold store gives it back if no member has it.
	target = max(r.Settled(), r.Uploaded())
	// Nobody could copy past damage in the only copy, and nobody needs to if it lies beyond every commit.
	uncommittedFrom := commitLimit(last, tails)
	for _, tail := range tails {
		target = max(target, tail.endBeforeDamageFrom(uncommittedFrom))
	}
	return target, !couldCommitUnheard
}

// commitLimit returns a position that no commit in a span can have passed. A voter that is silent, suspect or unsure
// may have held anything.
func commitLimit(span catalog.Span, tails []Tail) batch.Position {
	mayHaveHeld := func(voter catalog.MemberID) batch.Position {
		if tail, answered := tailOf(tails, voter); answered && !tail.Suspect {
			return tail.End
		}
		return catalog.Unbounded
	}
	var ends []batch.Position
	for _, voter := range span.Voters {
		ends = append(ends, mayHaveHeld(voter))
	}
	limit := min(HeldByMajority(ends, len(span.Voters)), mayHaveHeld(span.Leader))
	for _, tail := range tails {
		limit = max(limit, tail.Commit) // only a disk that has lied puts a known commit beyond the limit
	}
	return max(limit, span.First)
}

// Unheard lists the last span's voters that are silent or suspect. If none is, those that are only
// unsure count as heard: whatever one may have lost, another voter held too, and the longest tail has it.
func Unheard(r *catalog.Recording, tails []Tail) (unheard []catalog.MemberID) {
	var unsure []catalog.MemberID
	for _, voter := range r.LastSpan().Voters {
		tail, answered := tailOf(tails, voter)
		switch {
		case tail.Unsure:
			unsure = append(unsure, voter)
		case !answered || tail.Suspect:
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
func Salvage(r *catalog.Recording, tails []Tail, quorum Quorum) batch.Position {
	var votersEnds []batch.Position
	for _, tail := range tails {
		if slices.Contains(quorum.Voters, tail.Member) {
			votersEnds = append(votersEnds, tail.End)
		}
	}
	// Nothing below this has to be copied, since the leader and a majority have it already.
	inPlace := HeldByMajority(votersEnds, len(quorum.Voters))
	if own, answered := tailOf(tails, quorum.Leader); answered {
		inPlace = min(inPlace, own.End)
	}
	inPlace = max(inPlace, r.LocalStart())

	target := inPlace
	for _, tail := range tails {
		target = max(target, tail.endBeforeDamageFrom(inPlace))
	}
	return target
}
