package check

import (
	"cmp"
	"slices"
)

// days is what the answers in a history say of the rolls.
type days struct {
	chains map[Recording]Recording
	// starts and ends have the position of the roll that began a day, and of the one that ended it.
	starts, ends map[Recording]Position
}

// days goes by the first word on each roll. checkRolls holds the others to that.
func (h *History) days() days {
	all := days{chains: map[Recording]Recording{}, starts: map[Recording]Position{}, ends: map[Recording]Position{}}
	noteRoll := func(from, into Recording, at Position) {
		if _, known := all.ends[from]; !known && from != 0 && into != 0 {
			all.ends[from], all.starts[into] = at, at
		}
	}
	for _, o := range h.Operations {
		for _, d := range o.Answer {
			all.chains[d.ID] = d.Chain
			noteRoll(d.Previous, d.ID, d.Start)
			noteRoll(d.ID, d.Next, d.End)
		}
	}
	return all
}

func (d days) chainOf(day Recording) Recording { return cmp.Or(d.chains[day], day) }

// checkRolls insists that the days leave no gap and do not overlap, and that each has what was committed in it.
func (t *tape) checkRolls() {
	checkMeets := func(day Recording, at Position) {
		if end := t.days.ends[day]; at != end {
			t.report(BrokenChain, "day %d has rolled at %d by one answer, and at %d by another", day, end, at)
		}
	}
	for _, o := range t.operations {
		for _, d := range o.Answer {
			if t.has(d.ID) && d.Previous != 0 {
				checkMeets(d.Previous, d.Start)
			}
			if t.has(d.ID) && d.Next != 0 {
				checkMeets(d.ID, d.End)
			}
		}
		if end, known := t.days.ends[o.Recording]; known && o.Verb == Roll && o.Outcome == OK {
			t.checkCovers("a roll", o.Interval, end)
		}
	}
	for _, read := range filter(t.reads, func(r Read) bool { return !r.AllDays && len(r.Seen) > 0 }) {
		end, rolled := t.days.ends[read.Recording]
		cutSince := slices.ContainsFunc(t.cuts, func(c cut) bool {
			return c.at <= end && (read.Call <= c.Return || read.FromStandby) // which follows a cut later
		})
		if read.From < t.days.starts[read.Recording] || rolled && read.end() > end && !cutSince {
			t.report(BrokenChain, "a replay of day %d gave %d..%d, some of which is another day's",
				read.Recording, read.From, read.end())
		}
	}
}

// mayEndAtRoll reports whether a replay is of one day, and may have ended because that day did.
func (t *tape) mayEndAtRoll(read Read) bool {
	end, known := t.days.ends[read.Recording]
	rolled := slices.ContainsFunc(t.operations, func(o Operation) bool {
		return o.mayHaveDone(Roll) && o.Recording == read.Recording && o.Call <= read.Return
	})
	return !read.AllDays && rolled && (!known || read.end() == end)
}

func (t *tape) beginsAtRoll(read Read) bool {
	return !read.AllDays && read.From == t.days.starts[read.Recording]
}

// mayStartAt reports whether operators have asked to purge all that lies below a position.
func (t *tape) mayStartAt(start Position) bool {
	return start == 0 || slices.ContainsFunc(t.operations, func(o Operation) bool {
		end, known := t.days.ends[o.Recording]
		tookDay := o.mayHaveDone(Purge) && (!known || end >= start)
		return tookDay || o.mayHaveDone(PurgeSegments) && o.Position >= start
	})
}
