package check

import (
	"testing"
	"time"
)

func (h *History) step(at time.Duration, verb Verb, generation Generation, position Position, outcome Outcome) {
	h.Steps = append(h.Steps, Step{
		Interval: during(at, at+1), Chain: 1, Consumer: "copy",
		Verb: verb, Generation: generation, Position: position, Outcome: outcome,
	})
}

// consumed has a consumer whose first owner has committed position 1.
func consumed() *History {
	h := rolled()
	h.step(20, Open, 1, 0, OK)
	h.step(22, Commit, 1, 1, OK)
	return h
}

func TestCursorsAreJudged(t *testing.T) {
	// takeOver has a second owner find the cursor at a position, and the first one then commit position 3.
	takeOver := func(h *History, found Position, committing time.Duration, outcome Outcome) {
		h.step(30, Open, 2, found, OK)
		h.step(committing, Commit, 1, 3, outcome)
	}
	judgeEach(t, consumed, map[string]spoiling{
		"a cursor that stays":       {"", func(h *History) { h.step(30, Open, 2, 1, OK); h.step(40, Show, 0, 1, OK) }},
		"an owner that is fenced":   {"", func(h *History) { takeOver(h, 1, 40, Fenced) }},
		"a commit that wins a race": {"", func(h *History) { takeOver(h, 3, 30, OK) }},
		"an unknown commit saved":   {"", func(h *History) { takeOver(h, 3, 25, Unknown) }},
		"an unknown commit dropped": {"", func(h *History) { takeOver(h, 1, 25, Unknown) }},
		"a cursor that is set back": {"", func(h *History) { h.step(25, Set, 0, 0, OK); h.step(30, Open, 2, 0, OK) }},
		"a fence by a failed open": {"", func(h *History) {
			h.step(25, Open, 0, 0, Unavailable)
			h.step(30, Commit, 1, 2, Fenced)
		}},

		"a lost commit":           {CursorWentBack, func(h *History) { h.step(30, Open, 2, 0, OK) }},
		"a lost commit in a list": {CursorWentBack, func(h *History) { h.step(30, Show, 0, 0, OK) }},
		"a lost consumer":         {CursorWentBack, func(h *History) { h.step(30, Show, 0, 0, NotFound) }},
		"a race that both win":    {CursorWentBack, func(h *History) { takeOver(h, 1, 30, OK) }},
		"an old set as an excuse": {CursorWentBack, func(h *History) {
			h.step(5, Set, 0, 0, OK)
			h.step(30, Open, 2, 0, OK)
		}},

		"a cursor at the roll":        {CursorSkipped, func(h *History) { h.step(30, Open, 2, 2, OK) }},
		"a new consumer past the end": {CursorSkipped, func(h *History) { h.Steps = nil; h.step(30, Open, 1, 3, OK) }},
		"a cursor that a purge moves": {CursorSkipped, func(h *History) {
			h.do(25, Purge, 0, OK)
			h.step(30, Open, 2, 2, OK)
		}},

		"a fenced commit accepted": {Unfenced, func(h *History) { takeOver(h, 1, 40, OK) }},
		"a fenced commit saved":    {Unfenced, func(h *History) { takeOver(h, 1, 40, Fenced); h.step(50, Show, 0, 3, OK) }},
		"a commit after a set":     {Unfenced, func(h *History) { h.step(25, Set, 0, 0, OK); h.step(30, Commit, 1, 2, OK) }},
		"a generation used again":  {Unfenced, func(h *History) { h.step(30, Open, 1, 1, OK) }},

		"a fence by nobody":  {Causeless, func(h *History) { h.step(30, Commit, 1, 2, Fenced) }},
		"a purge nobody did": {Causeless, func(h *History) { h.step(30, Open, 0, 0, Purged) }},
	})
}
