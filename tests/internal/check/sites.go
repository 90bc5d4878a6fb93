package check

import (
	"slices"
	"time"
)

// A planned switch must change nothing for a client, so the other rules hold through it as they are. This file has
// what a forced promotion may undo, and what it must then report.

// Fork is a forced promotion, from the loss of the old site until the answer.
type Fork struct {
	Interval
	// Kept lists the recordings that the promoted site has.
	Kept []Recording
	// Newest is the highest id that the old site can have given.
	Newest Recording
	// Ends has where it said that each unfinished one ends.
	Ends map[Recording]Position
	// SetAside is what the old site has reported, once it was a standby.
	SetAside []SetAside
}

// SetAside is messages that only the old site had.
type SetAside struct {
	Recording  Recording
	First, End Position
}

func (i Interval) overlaps(other Interval) bool {
	return i.Call <= other.Return && other.Call <= i.Return
}

func (h *History) switchedIn(during Interval) bool {
	return slices.ContainsFunc(h.Switches, during.overlaps)
}

// between reports whether the fork may have come between two times.
func (f *Fork) between(from, until time.Duration) bool {
	return f != nil && f.overlaps(Interval{from, until})
}

// withoutLostDays returns the history as if the rolls that the promoted site never heard of had not been made. What was
// sent to those days and read from them still counts, for the chain.
func (h *History) withoutLostDays() *History {
	if h.Fork == nil {
		return h
	}
	days := h.days()
	lost, rollIsLost := map[Recording]bool{}, map[Recording]bool{}
	for _, o := range h.Operations {
		for _, d := range o.Answer {
			_, unfinished := h.Fork.endOf(days.chainOf(d.ID), days)
			if unfinished && d.ID <= h.Fork.Newest && !slices.Contains(h.Fork.Kept, d.ID) {
				lost[d.ID], rollIsLost[d.ID], rollIsLost[d.Previous] = true, true, true
			}
		}
	}
	isLost := func(d Description) bool { return lost[d.ID] || lost[d.Next] }
	rest := *h
	rest.Operations = filter(h.Operations, func(o Operation) bool {
		return !lost[o.Recording] && !slices.ContainsFunc(o.Answer, isLost)
	})
	// The promoted site may have heard that a first day became a chain, though not of the next day.
	for i, o := range rest.Operations {
		answer := slices.Clone(o.Answer)
		for j, d := range answer {
			if chainOfOne := d.Chain == d.ID && d.Next == 0; chainOfOne && rollIsLost[d.ID] {
				answer[j].Chain = 0
			}
		}
		rest.Operations[i].Answer = answer
	}
	rest.Sends, rest.Reads = slices.Clone(h.Sends), slices.Clone(h.Reads)
	for i, send := range rest.Sends {
		if lost[send.Recording] {
			rest.Sends[i].Recording = days.chainOf(send.Recording)
		}
	}
	for i := range rest.Reads {
		read := &rest.Reads[i]
		if lost[read.Recording] || rollIsLost[read.Recording] && read.Call < h.Fork.Return {
			read.Recording, read.AllDays = days.chainOf(read.Recording), true
			if read.Outcome == OK {
				read.Outcome = Abandoned
			}
		}
	}
	fork := *h.Fork
	fork.SetAside = slices.Clone(fork.SetAside)
	for i, aside := range fork.SetAside {
		fork.SetAside[i].Recording = days.chainOf(aside.Recording)
	}
	rest.Fork = &fork
	return &rest
}

// endOf returns where a chain ended at the fork, if it was unfinished then.
func (f *Fork) endOf(chain Recording, days days) (end Position, unfinished bool) {
	if f == nil {
		return 0, false
	}
	for day, at := range f.Ends {
		if days.chainOf(day) == chain && (!unfinished || at < end) {
			end, unfinished = at, true
		}
	}
	return end, unfinished
}

// checkFork insists that the old site has kept all that was lost, and that no reader went on as if nothing had been.
func (t *tape) checkFork() {
	end, unfinished := t.fork.endOf(t.id, t.days)
	if !unfinished {
		return
	}
	for _, f := range t.facts {
		covers := func(s SetAside) bool { return t.has(s.Recording) && s.First <= f.position && f.position < s.End }
		if f.position >= end && f.learnt < t.fork.Call && !slices.ContainsFunc(t.fork.SetAside, covers) {
			t.report(LostMessage, "the old site has not set aside %v", f)
		}
	}
	for _, read := range t.reads {
		wasFurther := slices.ContainsFunc(read.Seen, func(s Seen) bool {
			return s.Position >= end && s.At < t.fork.Call
		})
		wentOn := slices.ContainsFunc(read.Seen, func(s Seen) bool { return t.sends[s.Message].Call > t.fork.Return })
		if wasFurther && wentOn {
			t.report(Reordered, "a reader that began after %v was beyond %d at the promotion, and has gone on",
				read.Call, end)
		}
	}
}
