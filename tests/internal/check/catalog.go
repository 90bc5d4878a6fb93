package check

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// observe is the description in the answer to a change. It is a read of its own, since it may show
// later changes too.
const observe Verb = "observe"

// conclude comes after every operation that was answered.
const conclude Verb = "conclude"

// bounds is what is known of a position that the cluster chose.
type bounds struct{ least, most Position }

func (b bounds) allow(p Position) bool { return b.least <= p && p <= b.most }

// entry is the model of one recording. Its id is 0 until someone has learnt it.
type entry struct {
	id         Recording
	stopped    bool
	start, end bounds
	// chain is 0 until there has been a roll, and rolled marks the days that have ended in one.
	chain  Recording
	rolled bool
	// rollingUntil is when that roll was answered. Requests that meet share one roll.
	rollingUntil time.Duration
}

// channel is the model of one channel's recordings, in order of id.
type channel struct {
	entries []entry
	newest  Recording
	// concluded lets the unanswered operations that are left have had no effect.
	concluded bool
}

func (c channel) equals(other channel) bool {
	return c.newest == other.newest && c.concluded == other.concluded && slices.Equal(c.entries, other.entries)
}

var model = porcupine.Model{
	Init: func() any { return channel{} },
	Step: func(state, input, _ any) (bool, any) {
		before, o := state.(channel), input.(Operation)
		if before.concluded || o.Verb == conclude {
			return true, channel{concluded: true}
		}
		c := before
		c.entries = slices.Clone(c.entries)
		legal := c.step(o)
		// Each place at which an unanswered operation could do nothing would double the search.
		inVain := o.Outcome == Unknown && c.equals(before)
		return legal && !inVain, c
	},
	Equal: func(a, b any) bool { return a.(channel).equals(b.(channel)) },
}

func (h *History) checkCatalog(v *verdict) {
	const limit = 2 * time.Minute
	byChannel := map[string][]porcupine.Operation{}
	add := func(o Operation) {
		during := o.effective()
		timed := porcupine.Operation{Input: o, Call: int64(during.Call), Return: int64(during.Return)}
		byChannel[o.Channel] = append(byChannel[o.Channel], timed)
	}
	for _, o := range h.Operations {
		// Any other refusal says nothing of the state. Leaving it out checks that it changed none.
		telling := slices.Contains([]Outcome{OK, NotFound, Conflict, Stopped, OutOfRange}, o.Outcome)
		if telling || o.Outcome == Unknown && o.Verb != Claim {
			add(o)
		}
		if o.Verb != List && len(o.Answer) == 1 {
			o.Verb, o.Recording = observe, o.Answer[0].ID
			add(o)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byChannel)) {
		add(Operation{Channel: name, Verb: conclude, Outcome: OK, Interval: Interval{Never - 1, Never - 1}})
		switch result, info := porcupine.CheckOperationsVerbose(model, byChannel[name], limit); result {
		case porcupine.Illegal:
			v.add(NotLinearizable, "no order of the operations on %s explains %+v",
				name, firstUnexplained(byChannel[name], info))
		case porcupine.Unknown:
			v.add(Undecided, "on the %d operations on %s", len(byChannel[name]), name)
		}
	}
}

// firstUnexplained returns the first operation to end that the longest legal order leaves out.
func firstUnexplained(all []porcupine.Operation, info porcupine.LinearizationInfo) Operation {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	first := -1
	for i, o := range all {
		if !slices.Contains(longest, i) && (first < 0 || o.Return < all[first].Return) {
			first = i
		}
	}
	return all[first].Input.(Operation)
}

// step applies an operation, and reports whether it could have had its outcome. One with an unknown
// outcome takes effect if it can: to have had none, it is ordered last.
func (c *channel) step(o Operation) bool {
	switch o.Verb {
	case List:
		return c.list(o.Answer)
	case Start, StartExclusive:
		return c.start(o)
	case Claim:
		return c.claim(o)
	}
	at := slices.IndexFunc(c.entries, func(e entry) bool { return e.id == o.Recording })
	if at < 0 && o.Outcome != NotFound {
		at = c.identifyNext(o.Recording)
	}
	if at < 0 {
		return o.had(NotFound)
	}
	e := &c.entries[at]
	switch o.Verb {
	case observe:
		return e.observe(o.Answer[0])
	case Roll:
		return c.roll(e, o)
	case Stop:
		e.stopped = true
	case PurgeSegments:
		if c.followsADay(at) {
			// It succeeds if there is no whole segment to purge. Either way the start stays.
			return o.had(Conflict) || o.had(OutOfRange) || o.had(OK)
		}
		return e.purgeSegments(o)
	case Truncate:
		return e.truncate(o)
	case Extend:
		if !e.stopped || e.rolled || c.active() != nil {
			return o.had(Conflict)
		}
		e.stopped, e.end.most = false, math.MaxUint64
	case Purge:
		if !e.stopped || c.followsADay(at) {
			return o.had(Conflict)
		}
		c.entries = slices.Delete(c.entries, at, at+1)
	}
	return o.had(OK)
}

func (o Operation) had(outcome Outcome) bool { return o.Outcome == outcome || o.Outcome == Unknown }

func (c *channel) active() *entry {
	if at := slices.IndexFunc(c.entries, func(e entry) bool { return !e.stopped }); at >= 0 {
		return &c.entries[at]
	}
	return nil
}

// identify reports whether the entry has, or may be given, an id. Ids are never used twice.
func (c *channel) identify(e *entry, id Recording) bool {
	if e.id == 0 && id > c.newest {
		e.id, c.newest = id, id
	}
	return e.id == id
}

// identifyNext gives an id to the first entry that has none, as when a day rolls before anyone has seen it begin. It
// returns -1 if that cannot be.
func (c *channel) identifyNext(id Recording) int {
	at := slices.IndexFunc(c.entries, func(e entry) bool { return e.id == 0 })
	if at < 0 || !c.identify(&c.entries[at], id) {
		return -1
	}
	return at
}

func (c *channel) start(o Operation) bool {
	if c.active() == nil {
		c.entries = append(c.entries, entry{end: bounds{0, math.MaxUint64}})
	} else if o.Verb == StartExclusive {
		return o.had(Conflict)
	}
	return o.Outcome == Unknown || o.Outcome == OK && c.identify(c.active(), o.Recording)
}

// claim goes to the newest day. A chain's id leads there even once its first day is purged.
func (c *channel) claim(o Operation) bool {
	at := slices.IndexFunc(c.entries, func(e entry) bool { return e.id == o.Recording || e.chain == o.Recording })
	if at < 0 {
		return o.had(NotFound)
	}
	newest := c.entries[at]
	for _, e := range c.entries[at:] {
		if newest.rolled && e.chain == newest.chain {
			newest = e
		}
	}
	if newest.stopped {
		return o.had(Stopped)
	}
	return o.had(OK)
}

// roll leaves the position at which it happened to checkRolls.
func (c *channel) roll(day *entry, o Operation) bool {
	switch {
	case day.rolled:
		return o.had(Conflict) || o.had(OK) && o.Call <= day.rollingUntil
	case day.stopped:
		return o.had(Stopped)
	}
	day.stopped, day.rolled, day.chain = true, true, cmp.Or(day.chain, day.id)
	day.rollingUntil = o.effective().Return
	anywhere := bounds{day.start.least, math.MaxUint64}
	c.entries = append(c.entries, entry{chain: day.chain, start: anywhere, end: anywhere})
	return o.had(OK) && (len(o.Answer) == 0 || c.identify(c.active(), o.Answer[0].ID))
}

// followsADay reports whether an earlier day of the same chain is left.
func (c *channel) followsADay(at int) bool {
	chain := c.entries[at].chain
	return chain != 0 && slices.ContainsFunc(c.entries[:at], func(e entry) bool { return e.chain == chain })
}

func (c *channel) list(answer []Description) bool {
	if len(answer) != len(c.entries) {
		return false
	}
	for i, d := range answer {
		if e := &c.entries[i]; !c.identify(e, d.ID) || !e.observe(d) {
			return false
		}
	}
	return true
}

// observe leaves the end of an active recording to the checks on messages.
func (e *entry) observe(d Description) bool {
	sameState := e.stopped == d.Stopped && e.rolled == (d.Next != 0) && e.chain == d.Chain
	legal := sameState && e.start.allow(d.Start) && (!e.stopped || e.end.allow(d.End))
	e.start = bounds{d.Start, d.Start}
	if e.stopped {
		e.end = bounds{d.End, d.End}
	}
	return legal
}

// judgeRange reports whether the operation's position may be in range and was taken to be, and
// otherwise whether it was rightly refused.
func (e *entry) judgeRange(o Operation) (accepted, refused bool) {
	accepted = o.had(OK) && e.start.least <= o.Position && o.Position <= e.end.most
	return accepted, o.had(OutOfRange) && (o.Position < e.start.most || o.Position > e.end.least)
}

func (e *entry) truncate(o Operation) bool {
	if !e.stopped || e.rolled {
		return o.had(Conflict)
	}
	accepted, refused := e.judgeRange(o)
	if accepted {
		e.start.most, e.end = min(e.start.most, o.Position), bounds{o.Position, o.Position}
	}
	return accepted || refused
}

func (e *entry) purgeSegments(o Operation) bool {
	accepted, refused := e.judgeRange(o)
	if accepted {
		e.start.most = o.Position
	}
	return accepted || refused
}
