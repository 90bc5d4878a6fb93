package check

import (
	"fmt"
	"maps"
	"slices"
)

// cursor is one consumer's share of a tape.
type cursor struct {
	*tape
	steps []Step
	// openings has the step that began each generation.
	openings map[Generation]Step
}

func (s Step) String() string {
	return fmt.Sprintf("the %s of %q at %d (generation %d, after %v)", s.Verb, s.Consumer, s.Position, s.Generation, s.Call)
}

// effective is when the step may have taken effect. Even a refusal may be that of a second try.
func (s Step) effective() Interval {
	if s.Outcome == OK {
		return s.Interval
	}
	return Interval{s.Call, Never}
}

func (s Step) fences() bool { return s.Verb == Open || s.Verb == Set }

func (t *tape) checkCursors() {
	byName := map[string][]Step{}
	for _, s := range t.steps {
		byName[s.Consumer] = append(byName[s.Consumer], s)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		c := cursor{tape: t, steps: byName[name], openings: map[Generation]Step{}}
		for _, s := range c.steps {
			if s.Verb == Open && s.Outcome == OK {
				c.noteOpening(s)
			}
		}
		for _, s := range c.steps {
			c.checkStep(s)
		}
	}
}

func (c cursor) noteOpening(s Step) {
	for _, other := range c.openings {
		outOfOrder := other.Return < s.Call && other.Generation > s.Generation ||
			s.Return < other.Call && s.Generation > other.Generation
		if outOfOrder || other.Generation == s.Generation {
			c.report(Unfenced, "of %v and %v, the later has no higher generation", other, s)
		}
	}
	c.openings[s.Generation] = s
}

func (c cursor) checkStep(s Step) {
	switch {
	case s.Verb == Commit && s.Outcome == OK && c.wasFenced(s):
		c.report(Unfenced, "%v was accepted", s)
	case s.Verb == Commit && s.Outcome == Fenced && !c.mayBeFenced(s):
		c.report(Causeless, "%v was fenced by nobody", s)
	case s.Verb == Show && s.Outcome == NotFound && c.mustExist(s):
		c.report(CursorWentBack, "the consumer %q is gone", s.Consumer)
	case (s.Verb == Open || s.Verb == Show) && s.Outcome == OK:
		c.checkNotBack(s)
		c.checkSomeonePutItThere(s)
	}
}

// mustExist reports whether the consumer was opened, and no forced promotion can have undone that.
func (c cursor) mustExist(at Step) bool {
	for _, opening := range c.openings {
		if !c.fork.between(opening.Call, at.Return) {
			return true
		}
	}
	return false
}

// wasFenced reports whether a commit's owner was certainly replaced before it made the call.
func (c cursor) wasFenced(commit Step) bool {
	return slices.ContainsFunc(c.steps, func(s Step) bool {
		later := s.Generation > commit.Generation || s.Call > c.openings[commit.Generation].Return
		stands := s.Outcome == OK && !c.fork.between(s.Call, commit.Return)
		return s.fences() && stands && later && s.Return < commit.Call
	})
}

// mayBeFenced counts a purge too, which takes the consumers off the last day of a chain.
func (c cursor) mayBeFenced(commit Step) bool {
	own := c.openings[commit.Generation]
	replaced := slices.ContainsFunc(c.steps, func(s Step) bool {
		return s.fences() && s != own && s.Call <= commit.Return && own.Call <= s.effective().Return
	})
	undone := c.fork.between(own.Call, commit.Return)
	return replaced || undone || slices.ContainsFunc(c.operations, func(o Operation) bool {
		return o.mayHaveDone(Purge) && o.Call <= commit.Return
	})
}

// checkNotBack compares where a cursor was seen with each place that it had before. An earlier generation's word
// counts even if it came later, since that generation ended when this one began.
func (c cursor) checkNotBack(seen Step) {
	for _, before := range c.steps {
		olderOwner := before.Generation != 0 && before.Generation < seen.Generation
		if before.Outcome != OK || before.Position <= seen.Position || before.Return >= seen.Call && !olderOwner {
			continue
		}
		setBack := slices.ContainsFunc(c.steps, func(s Step) bool {
			inBetween := before.Call <= s.effective().Return && s.Call <= seen.Return
			return s.Verb == Set && inBetween && s.Position <= seen.Position
		})
		if !setBack && !c.fork.between(before.Call, seen.Return) {
			c.report(CursorWentBack, "%v follows %v", seen, before)
			return
		}
	}
}

// checkSomeonePutItThere insists that a cursor is where it began, or where it was set or rightly committed.
func (c cursor) checkSomeonePutItThere(seen Step) {
	moves := filter(c.steps, func(s Step) bool {
		return (s.Verb == Commit || s.Verb == Set) && s.Position == seen.Position && s.Call <= seen.Return
	})
	rightful := slices.ContainsFunc(moves, func(s Step) bool { return s.Verb == Set || !c.wasFenced(s) })
	wasLower := slices.ContainsFunc(c.steps, func(s Step) bool {
		return s.Outcome == OK && s.Return < seen.Call && s.Position < seen.Position
	})
	switch {
	case rightful, !wasLower && c.mayStartAt(seen.Position):
	case len(moves) > 0:
		c.report(Unfenced, "%v shows %v", seen, moves[0])
	default:
		c.report(CursorSkipped, "%v is where nobody has put it", seen)
	}
}
