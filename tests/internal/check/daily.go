package check

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Schedule is a daily roll that was asked for. It was ended long before its next day.
type Schedule struct {
	Channel string
	Chain   Recording
	Due     time.Duration
}

// withDailyRolls returns the history with an operation for each roll that a schedule may have made, so that every rule
// for rolls holds for those too. A roll that no schedule is left for stays unexplained.
func (h *History) withDailyRolls() *History {
	whole := *h
	whole.Operations = slices.Concat(h.Operations, h.dailyRolls())
	return &whole
}

func (h *History) dailyRolls() (rolls []Operation) {
	days := h.days()
	unused := slices.Clone(h.Schedules)
	slices.SortFunc(unused, func(a, b Schedule) int { return cmp.Compare(a.Due, b.Due) })
	for _, day := range slices.Sorted(maps.Keys(days.ends)) {
		byHand := func(outcome Outcome) bool {
			return slices.ContainsFunc(h.Operations, func(o Operation) bool {
				return o.Verb == Roll && o.Recording == day && o.Outcome == outcome
			})
		}
		at := slices.IndexFunc(unused, func(s Schedule) bool { return s.Chain == days.chainOf(day) })
		if at < 0 || byHand(OK) {
			continue
		}
		rolls = append(rolls, unused[at].rollOf(day))
		if !byHand(Unknown) {
			unused = slices.Delete(unused, at, at+1)
		}
	}
	return append(rolls, h.unseenRolls(days, unused)...)
}

// unseenRolls is for the days that may have rolled and been purged before any answer could tell of that.
func (h *History) unseenRolls(days days, unused []Schedule) (rolls []Operation) {
	for _, o := range h.Operations {
		_, seen := days.ends[o.Recording]
		at := slices.IndexFunc(unused, func(s Schedule) bool { return s.Chain == days.chainOf(o.Recording) })
		if o.mayHaveDone(Purge) && !seen && at >= 0 {
			rolls = append(rolls, unused[at].rollOf(o.Recording))
		}
	}
	return rolls
}

func (s Schedule) rollOf(day Recording) Operation {
	return Operation{
		Interval: Interval{s.Due - clockTolerance, Never}, Channel: s.Channel, Verb: Roll, Recording: day, Outcome: Unknown,
	}
}
