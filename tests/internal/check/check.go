package check

import (
	"fmt"
	"slices"
)

// Rule names a promise.
type Rule string

// The ways to break one.
const (
	LostMessage     Rule = "an acknowledged message was lost"
	Repeated        Rule = "a message was stored twice"
	Moved           Rule = "a message moved"
	Reordered       Rule = "messages were reordered or skipped"
	Uncommitted     Rule = "a reader saw what was not committed"
	Resurrected     Rule = "a truncated message came back"
	TimeWentBack    Rule = "time went back"
	Misdated        Rule = "a stamp is not from the time when its message was sent"
	Disagreement    Rule = "members disagree"
	BrokenChain     Rule = "a day does not begin where the one before it ends"
	CursorWentBack  Rule = "a cursor went back"
	CursorSkipped   Rule = "a cursor skipped messages"
	Unfenced        Rule = "a fenced owner moved a cursor"
	Admitted        Rule = "a caller without the right was not refused"
	Disclosed       Rule = "a caller learnt of a channel that is hidden from it"
	Causeless       Rule = "a block, loss or error had no cause"
	NotLinearizable Rule = "the catalog is not linearizable"
	// Undecided is no verdict on the product, but must not pass for one either.
	Undecided Rule = "the checker ran out of time"
)

// Violation is one broken promise.
type Violation struct {
	Rule   Rule
	Detail string
}

func (v Violation) String() string { return fmt.Sprintf("%s: %s", v.Rule, v.Detail) }

type verdict []Violation

// add keeps the first few of each rule, since one lost batch breaks it for many messages.
func (v *verdict) add(rule Rule, format string, args ...any) {
	const mostOfOneRule = 3
	same := 0
	for _, earlier := range *v {
		if earlier.Rule == rule {
			same++
		}
	}
	if same < mostOfOneRule {
		*v = append(*v, Violation{rule, fmt.Sprintf(format, args...)})
	}
}

// Check returns the violations in a history.
func (h *History) Check() []Violation {
	h = h.withoutLostDays().withDailyRolls()
	var v verdict
	days := h.days()
	var chains []Recording
	for _, send := range h.Sends {
		chains = append(chains, days.chainOf(send.Recording))
	}
	for _, read := range h.Reads {
		chains = append(chains, days.chainOf(read.Recording))
	}
	for _, step := range h.Steps {
		chains = append(chains, step.Chain)
	}
	slices.Sort(chains)
	for _, id := range slices.Compact(chains) {
		h.tape(id, days, &v).check()
	}
	h.checkStreams(&v)
	h.checkTrespasses(&v)
	h.checkCauses(&v)
	h.checkCatalog(&v)
	return v
}

func filter[T any](all []T, keep func(T) bool) (kept []T) {
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
