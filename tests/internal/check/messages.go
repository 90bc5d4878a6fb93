package check

import (
	"fmt"
	"slices"
	"time"
)

// tape is one chain's share of a history. Its days count positions on, so it is judged as one recording.
type tape struct {
	*verdict
	id         Recording
	days       days
	began      int64
	fork       *Fork
	sends      map[Message]Send
	acked      []Send
	reads      []Read
	operations []Operation
	steps      []Step
	cuts       []cut
	facts      []fact
}

// cut is a truncation or a reported loss: the only excuse for a committed message to go.
type cut struct {
	Interval
	at      Position
	certain bool
}

// fact is the cluster's word that a message was committed at a position, at some time after it was
// sent. A reader's word has no later bound than that, since its member may have been behind.
type fact struct {
	Message
	position     Position
	sent, learnt time.Duration
	acked        bool
}

func (f fact) String() string {
	how := "read"
	if f.acked {
		how = "acknowledged"
	}
	return fmt.Sprintf("message %v (%s at position %d after %v)", f.Message, how, f.position, f.learnt)
}

// broken is the rule that it breaks if this fact turns out false.
func (f fact) broken() Rule {
	if f.acked {
		return LostMessage
	}
	return Uncommitted
}

func (h *History) tape(id Recording, days days, v *verdict) *tape {
	t := &tape{verdict: v, id: id, days: days, began: h.Began, fork: h.Fork, sends: map[Message]Send{}}
	for _, send := range filter(h.Sends, func(s Send) bool { return t.has(s.Recording) }) {
		t.sends[send.Message] = send
		if send.Outcome == OK {
			t.acked = append(t.acked, send)
		}
	}
	t.reads = filter(h.Reads, func(r Read) bool { return t.has(r.Recording) })
	t.steps = filter(h.Steps, func(s Step) bool { return s.Chain == id })
	t.operations = filter(h.Operations, func(o Operation) bool {
		return t.has(o.Recording) || slices.ContainsFunc(o.Answer, func(d Description) bool { return t.has(d.ID) })
	})
	for _, o := range t.operations {
		if o.mayHaveDone(Truncate) {
			t.cuts = append(t.cuts, cut{o.effective(), o.Position, o.Outcome == OK})
		}
	}
	for _, loss := range filter(h.Losses, func(l Loss) bool { return t.has(l.Recording) }) {
		t.cuts = append(t.cuts, cut{Interval: loss.Interval, at: loss.Position})
	}
	if end, unfinished := h.Fork.endOf(id, days); unfinished {
		t.cuts = append(t.cuts, cut{Interval: h.Fork.Interval, at: end})
	}
	return t
}

func (t *tape) has(day Recording) bool { return t.days.chainOf(day) == t.id }

func (o Operation) mayHaveDone(verb Verb) bool { return o.Verb == verb && o.had(OK) }

// effective is when the operation may have taken effect.
func (o Operation) effective() Interval {
	if o.Outcome == Unknown {
		return Interval{o.Call, Never}
	}
	return o.Interval
}

func (t *tape) report(rule Rule, format string, args ...any) {
	t.add(rule, "recording %d: %s", t.id, fmt.Sprintf(format, args...))
}

// mayBeCut reports whether a cut could have taken the fact's message by the given time.
func (t *tape) mayBeCut(f fact, by time.Duration) bool {
	return slices.ContainsFunc(t.cuts, func(c cut) bool {
		return c.at <= f.position && f.sent <= c.Return && c.Call <= by
	})
}

func (t *tape) check() {
	t.gatherFacts()
	t.checkFactsAgree()
	t.checkAckOrder()
	t.checkEnds()
	t.checkRolls()
	t.checkCursors()
	t.checkFinalCopies()
	t.checkErrors()
	t.checkFork()
	for _, read := range t.reads {
		t.checkOrder(read)
		t.checkStamps(read)
	}
}

func (t *tape) gatherFacts() {
	type placement struct {
		Message
		Position
	}
	index := map[placement]int{}
	for _, send := range t.acked {
		index[placement{send.Message, send.Position}] = len(t.facts)
		t.facts = append(t.facts, fact{send.Message, send.Position, send.Call, send.Return, true})
	}
	for _, read := range t.reads {
		for _, seen := range read.Seen {
			send, sent := t.sends[seen.Message]
			if seen.Garbled || !sent || seen.Sequence != send.Sequence {
				t.report(Uncommitted, "nobody sent %+v", seen)
				continue
			}
			if at, known := index[placement{seen.Message, seen.Position}]; known {
				t.facts[at].learnt = min(t.facts[at].learnt, seen.At)
				continue
			}
			f := fact{seen.Message, seen.Position, send.Call, seen.At, false}
			index[placement{seen.Message, seen.Position}], t.facts = len(t.facts), append(t.facts, f)
			if send.Outcome != OK && send.Outcome != Unknown && !t.mayBeCut(f, send.Return) {
				t.report(Uncommitted, "%v was refused: %s", f, send.Error)
			}
		}
	}
}

// checkFactsAgree insists on one message for each position and one position for each message.
func (t *tape) checkFactsAgree() {
	byPosition, byMessage := map[Position][]fact{}, map[Message][]fact{}
	cutBetween := func(a, b fact) bool { return t.mayBeCut(a, b.learnt) || t.mayBeCut(b, a.learnt) }
	for _, f := range t.facts {
		for _, other := range byPosition[f.position] {
			if first := earlier(other, f); !cutBetween(f, other) {
				t.report(first.broken(), "%v and %v share a position", other, f)
			}
		}
		for _, other := range byMessage[f.Message] {
			if !cutBetween(f, other) {
				t.report(Moved, "%v is also %v", other, f)
			}
		}
		byPosition[f.position] = append(byPosition[f.position], f)
		byMessage[f.Message] = append(byMessage[f.Message], f)
	}
}

func earlier(a, b fact) fact {
	if b.learnt < a.learnt {
		return b
	}
	return a
}

func (t *tape) checkAckOrder() {
	for _, send := range t.acked {
		next, sent := t.sends[Message{send.Publisher, send.Number + 1}]
		if sent && next.Outcome == OK && next.Position <= send.Position {
			t.report(Reordered, "message %v was acknowledged at %d, and the next at %d",
				send.Message, send.Position, next.Position)
		}
	}
}

// checkOrder looks at one read alone. Whatever was cut meanwhile, it must show a single history.
func (t *tape) checkOrder(read Read) {
	type producer struct {
		name      string
		publisher int
	}
	due, met := map[producer]uint64{}, map[Message]bool{}
	for i, seen := range read.Seen {
		if want := read.From + Position(i); seen.Position != want {
			t.report(Reordered, "a reader got position %d where %d was due", seen.Position, want)
			return
		}
		if i > 0 && seen.Stamp < read.Seen[i-1].Stamp {
			t.report(TimeWentBack, "by %v at position %d",
				time.Duration(read.Seen[i-1].Stamp-seen.Stamp), seen.Position)
		}
		who := producer{name: t.sends[seen.Message].Name}
		if who.name == "" {
			who.publisher = seen.Publisher
		}
		if want, begun := due[who]; met[seen.Message] {
			t.report(Repeated, "message %v is at position %d again", seen.Message, seen.Position)
		} else if (begun || read.From == 0) && seen.Sequence != want {
			t.report(Reordered, "position %d has number %d of producer %v, where %d was due",
				seen.Position, seen.Sequence, who, want)
		}
		due[who], met[seen.Message] = seen.Sequence+1, true
	}
}

// clockTolerance is how wrong the cluster's time may be. Clocks within two seconds of each other agree.
const clockTolerance = 2500 * time.Millisecond

// checkStamps insists that no wrong clock shows.
func (t *tape) checkStamps(read Read) {
	for _, seen := range read.Seen {
		stamped, sent := time.Duration(seen.Stamp-t.began), t.sends[seen.Message].Call
		if stamped < sent-clockTolerance || stamped > seen.At+clockTolerance {
			t.report(Misdated, "position %d was sent after %v and read after %v, and is stamped %v",
				seen.Position, sent, seen.At, stamped)
		}
	}
}

// checkEnds insists that every end that was reported covers all that was committed before.
func (t *tape) checkEnds() {
	for _, o := range t.operations {
		for _, d := range o.Answer {
			if t.has(d.ID) && !d.Blocked && d.Next == 0 {
				t.checkCovers("the answer to "+string(o.Verb), o.Interval, d.End)
			}
		}
	}
	for _, read := range t.reads {
		if read.Outcome == OK && !read.FromStandby && !t.mayEndAtRoll(read) {
			t.checkCovers("a replay", read.Interval, read.end())
		}
	}
}

func (t *tape) checkCovers(what string, during Interval, end Position) {
	for _, f := range t.facts {
		if f.position >= end && f.learnt < during.Call && !t.mayBeCut(f, during.Return) {
			t.report(f.broken(), "%s after %v ends at %d, without %v", what, during.Call, end, f)
			return
		}
	}
}

func (t *tape) checkFinalCopies() {
	copies := filter(t.reads, func(r Read) bool { return r.Final })
	same := func(a, b Seen) bool { return a.Message == b.Message && a.Stamp == b.Stamp }
	for _, read := range copies {
		alike := func(r Read) bool { return r.Recording == read.Recording && r.AllDays == read.AllDays }
		if first := copies[slices.IndexFunc(copies, alike)]; read.Outcome != OK {
			t.report(Disagreement, "%s cannot serve its copy: %s", read.Member, read.Error)
		} else if read.From != first.From || !slices.EqualFunc(read.Seen, first.Seen, same) {
			t.report(Disagreement, "%s's %d..%d is not %s's %d..%d",
				read.Member, read.From, read.end(), first.Member, first.From, first.end())
		}
		if !t.mayStartAt(read.From) && !t.beginsAtRoll(read) {
			t.report(LostMessage, "%s's copy starts at %d, and nobody purged that far", read.Member, read.From)
		}
		for _, seen := range read.Seen {
			send := t.sends[seen.Message]
			tookIt := func(c cut) bool { return c.certain && c.at <= send.Position && send.Return < c.Call }
			if send.Outcome == OK && slices.ContainsFunc(t.cuts, tookIt) {
				t.report(Resurrected, "%s has message %v at position %d", read.Member, seen.Message, seen.Position)
			}
		}
	}
}

// checkErrors insists that nobody was told of a change of history that never happened.
func (t *tape) checkErrors() {
	explain := func(outcome Outcome, text string, by time.Duration) {
		asked := func(verb Verb) bool {
			return slices.ContainsFunc(t.operations, func(o Operation) bool { return o.Verb == verb && o.Call <= by })
		}
		cutBefore := slices.ContainsFunc(t.cuts, func(c cut) bool { return c.Call <= by })
		if (outcome == Truncated || outcome == Lost) && !cutBefore || outcome == Stopped && !asked(Stop) ||
			outcome == Purged && !asked(PurgeSegments) && !asked(Purge) {
			t.report(Causeless, "after %v: %s", by, text)
		}
	}
	for _, send := range t.sends {
		explain(send.Outcome, send.Error, send.Return)
		if send.Outcome == Conflict && !t.mayHaveSplitBatch(send) {
			t.report(Causeless, "a publisher got a conflict after %v: %s", send.Return, send.Error)
		}
	}
	for _, read := range t.reads {
		explain(read.Outcome, read.Error, read.Return)
	}
	for _, o := range t.operations {
		explain(o.Outcome, o.Error, o.Return)
	}
	for _, step := range t.steps {
		explain(step.Outcome, step.Error, step.Return)
	}
}

// mayHaveSplitBatch reports whether a cut came while an earlier message of the same publisher was
// unacknowledged. If it left half of a batch, that batch can neither be found nor stored again.
func (t *tape) mayHaveSplitBatch(refused Send) bool {
	for number := refused.Number - 1; number >= 0; number-- {
		earlier := t.sends[Message{refused.Publisher, number}]
		cutMeanwhile := func(c cut) bool { return earlier.Call <= c.Return && c.Call <= refused.Return }
		if earlier.Outcome == Unknown && slices.ContainsFunc(t.cuts, cutMeanwhile) {
			return true
		}
	}
	return false
}
