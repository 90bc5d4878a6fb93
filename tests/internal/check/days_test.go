package check

import (
	"slices"
	"testing"
	"time"
)

// The days of rolled.
var (
	firstDay  = Description{ID: 1, Chain: 1, Next: 2, End: 2, Stopped: true}
	secondDay = Description{ID: 2, Chain: 1, Previous: 1, Start: 2, End: 3}
)

// rolled is sound, with a roll before its last message. Each final copy has both days.
func rolled() *History {
	h := sound()
	h.Sends[2].Interval = during(18, 19)
	h.do(15, Roll, 0, OK, Description{ID: 2, Chain: 1, Previous: 1, Start: 2, End: 2})
	h.finallyAllDays(0, 1, 2)
	return h
}

func (h *History) finallyAllDays(numbers ...int) {
	h.finally(numbers...)
	for i := range h.Reads {
		h.Reads[i].AllDays = h.Reads[i].AllDays || h.Reads[i].Final
	}
}

// readDay adds a whole replay of one day that gave the messages of a range.
func (h *History) readDay(day Recording, from, end Position) *Read {
	r := read(50, 0, 1, 2)
	r.Recording, r.From, r.Seen = day, from, r.Seen[from:end]
	h.Reads = append(h.Reads, r)
	return &h.Reads[len(h.Reads)-1]
}

func (h *History) doOn(day Recording, at time.Duration, verb Verb, outcome Outcome) {
	h.do(at, verb, 0, outcome)
	h.Operations[len(h.Operations)-1].Recording = day
}

// spoiling is a change to a sound history, and the rule that it breaks, if any.
type spoiling struct {
	want  Rule
	spoil func(*History)
}

func judgeEach(t *testing.T, begin func() *History, cases map[string]spoiling) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			h := begin()
			c.spoil(h)
			got := h.Check()
			caught := slices.ContainsFunc(got, func(v Violation) bool { return v.Rule == c.want })
			if c.want == "" && got != nil || c.want != "" && !caught {
				t.Errorf("got %v, want %q", got, c.want)
			}
		})
	}
}

func TestRollsAreJudged(t *testing.T) {
	startingAt := func(start Position) func(*History) {
		return func(h *History) {
			h.Operations[1].Answer[0].Start = start
			h.do(30, List, 0, OK, firstDay, Description{ID: 2, Chain: 1, Previous: 1, Start: start, End: 3})
		}
	}
	judgeEach(t, rolled, map[string]spoiling{
		"nothing":             {"", func(*History) {}},
		"a list of both days": {"", func(h *History) { h.do(30, List, 0, OK, firstDay, secondDay) }},
		"each day alone": {"", func(h *History) {
			h.readDay(1, 0, 2).Final = true
			h.readDay(2, 2, 3).Final = true
		}},
		"an unknown roll that happened": {"", func(h *History) {
			h.Operations[1].Outcome, h.Operations[1].Answer = Unknown, nil
			h.do(30, List, 0, OK, firstDay, secondDay)
		}},
		"two requests that share a roll": {"", func(h *History) { h.do(15, Roll, 0, OK) }},
		"a purged first day": {"", func(h *History) {
			h.do(30, Purge, 0, OK)
			h.do(40, Claim, 0, OK)
			h.Reads = h.Reads[:1]
			h.Reads[0].From, h.Reads[0].Seen = 2, h.Reads[0].Seen[2:]
		}},

		"a gap between days":    {BrokenChain, startingAt(3)},
		"days that overlap":     {BrokenChain, startingAt(1)},
		"a day past its roll":   {BrokenChain, func(h *History) { h.readDay(1, 0, 3) }},
		"a day before its roll": {BrokenChain, func(h *History) { h.readDay(2, 1, 3) }},
		"a resend stored again": {Repeated, func(h *History) { h.finallyAllDays(0, 1, 1, 2) }},
		"a message left out":    {Reordered, func(h *History) { h.finallyAllDays(0, 2) }},
		"numbers begun anew": {Reordered, func(h *History) {
			h.Sends[2].Sequence, h.Reads = 0, h.Reads[:1]
			h.Reads[0].Seen[2].Sequence = 0
		}},
		"a position given twice": {LostMessage, func(h *History) {
			h.another(20, 1, "", 0)
			h.Sends[3].Recording, h.Reads = 2, nil
		}},
		"a roll short of an ack":      {LostMessage, func(h *History) { h.Operations[1].Answer[0].Start = 1 }},
		"a chain that ends at a roll": {LostMessage, func(h *History) { h.finallyAllDays(0, 1) }},
		"a short day":                 {LostMessage, func(h *History) { h.readDay(1, 0, 1) }},
		"a first day nobody purged": {LostMessage, func(h *History) {
			h.Reads = h.Reads[:1]
			h.Reads[0].From, h.Reads[0].Seen = 2, h.Reads[0].Seen[2:]
		}},
		"a restored copy that is short": {Disagreement, func(h *History) { h.Reads[2].Seen = h.Reads[2].Seen[:2] }},

		"a day that rolls twice": {NotLinearizable, func(h *History) { h.do(30, Roll, 0, OK) }},
		"an ended day truncated": {NotLinearizable, func(h *History) { h.do(30, Truncate, 2, OK) }},
		"an ended day extended":  {NotLinearizable, func(h *History) { h.doOn(2, 30, Stop, OK); h.do(40, Extend, 0, OK) }},
		"a hole in a chain":      {NotLinearizable, func(h *History) { h.doOn(2, 30, Stop, OK); h.doOn(2, 40, Purge, OK) }},
		"a roll with no next":    {NotLinearizable, func(h *History) { h.do(30, List, 0, OK, firstDay) }},
		"a claim that it stops":  {NotLinearizable, func(h *History) { h.do(30, Claim, 0, Stopped) }},
	})
}

func TestDailyRollsAreJudged(t *testing.T) {
	// The second day is listed after 10 s, and nobody has rolled by hand.
	unasked := func() *History {
		h := rolled()
		h.Operations = h.Operations[:1]
		h.do(10*time.Second, List, 0, OK, firstDay, secondDay)
		return h
	}
	due := func(chain Recording, at time.Duration) func(*History) {
		return func(h *History) { h.Schedules = []Schedule{{Channel: "orders", Chain: chain, Due: at}} }
	}
	judgeEach(t, unasked, map[string]spoiling{
		"a roll that was due":     {"", due(1, time.Second)},
		"a roll with no schedule": {NotLinearizable, due(9, time.Second)},
		"a roll before its time":  {NotLinearizable, due(1, time.Minute)},
		"a day that was purged before any answer showed its roll": {"", func(h *History) {
			due(1, time.Second)(h)
			alone := secondDay
			alone.Previous = 0
			h.Operations = h.Operations[:1]
			h.do(9*time.Second, Purge, 1, OK)
			h.do(10*time.Second, List, 0, OK, alone)
		}},
		"two rolls with no answer between them": {"", func(h *History) {
			due(1, time.Second)(h)
			h.Schedules = append(h.Schedules, Schedule{Channel: "orders", Chain: 1, Due: 2 * time.Second})
			ended := secondDay
			ended.Next, ended.Stopped = 3, true
			h.Operations = h.Operations[:1]
			h.do(11*time.Second, List, 0, OK, firstDay, ended, Description{ID: 3, Chain: 1, Previous: 2, Start: 3, End: 3})
		}},
		"two rolls for one date": {NotLinearizable, func(h *History) {
			due(1, time.Second)(h)
			ended := secondDay
			ended.Next, ended.Stopped = 3, true
			h.do(11*time.Second, List, 0, OK, firstDay, ended, Description{ID: 3, Chain: 1, Previous: 2, Start: 3, End: 3})
		}},
	})
}
