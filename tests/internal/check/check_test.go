package check

import (
	"slices"
	"testing"
	"time"
)

func during(call, end time.Duration) Interval { return Interval{call, end} }

// read has publisher 1's messages of these numbers, from position 0.
func read(at time.Duration, numbers ...int) Read {
	r := Read{Interval: during(at, at+1), Recording: 1, Outcome: OK}
	for i, n := range numbers {
		r.Seen = append(r.Seen, Seen{Message: Message{1, n}, Position: Position(i), Sequence: uint64(n), At: at})
	}
	return r
}

func (h *History) finally(numbers ...int) {
	h.Reads = filter(h.Reads, func(r Read) bool { return !r.Final })
	for _, member := range []string{"n1", "n2", "n3"} {
		r := read(100, numbers...)
		r.Member, r.Final = member, true
		h.Reads = append(h.Reads, r)
	}
}

func (h *History) do(at time.Duration, verb Verb, position Position, outcome Outcome, answer ...Description) {
	o := Operation{
		Interval: during(at, at+1), Channel: "orders",
		Verb: verb, Recording: 1, Position: position, Outcome: outcome, Answer: answer,
	}
	h.Operations = append(h.Operations, o)
}

func (h *History) truncate(at time.Duration, position Position, outcome Outcome) {
	h.do(at, Stop, 0, OK)
	h.do(at+2, Truncate, position, outcome)
}

// another adds a message of publisher 2, and puts it into the final copies.
func (h *History) another(at time.Duration, position Position, name string, sequence uint64) {
	m := Message{2, 0}
	h.Sends = append(h.Sends, Send{
		Interval: during(at, at+1), Message: m, Recording: 1, Name: name, Sequence: sequence, Outcome: OK,
		Position: position,
	})
	for i, r := range h.Reads {
		if r.Final {
			h.Reads[i].Seen = append(r.Seen[:position], Seen{
				Message: m, Position: position, Sequence: sequence, At: 100,
			})
		}
	}
}

// conflict has publisher 3 give up on one message, and be refused the next.
func (h *History) conflict() {
	for number, outcome := range []Outcome{Unknown, Conflict} {
		h.Sends = append(h.Sends, Send{
			Interval: during(15, 40), Message: Message{3, number}, Recording: 1, Outcome: outcome,
		})
	}
}

func (h *History) harm(at time.Duration, harm Harm, members ...string) {
	h.Faults = append(h.Faults, Fault{Interval: during(at, at+1), Members: members, Harm: harm})
}

func (h *History) block() { h.Blocks = []Block{{Interval: during(50, 51), Channel: "orders"}} }

// blockAfterTear blocks a recording of level 1 after a power loss that may have torn its tail.
func (h *History) blockAfterTear(reason string) {
	h.Levels["orders"] = 1
	h.harm(30, LosesUnsynced, "n1")
	h.block()
	h.Blocks[0].Reason = reason
}

func (h *History) acceptLoss(position Position) {
	h.Losses = []Loss{{during(50, 51), "orders", 1, position, false}}
}

func (h *History) findLoss(position Position) {
	h.Losses = []Loss{{during(30, 51), "orders", 1, position, true}}
}

// sound has three acknowledged messages, which every member holds.
func sound() *History {
	h := &History{Members: 3, Levels: map[string]int{"orders": 0}}
	h.do(0, Start, 0, OK)
	for n := range 3 {
		at := time.Duration(10 + 2*n)
		h.Sends = append(h.Sends, Send{
			Interval: during(at, at+1), Message: Message{1, n}, Recording: 1, Sequence: uint64(n), Outcome: OK,
			Position: Position(n),
		})
	}
	h.finally(0, 1, 2)
	return h
}

var (
	active  = Description{ID: 1, End: 3}
	stopped = Description{ID: 1, End: 3, Stopped: true}
)

func TestViolationsAreCaught(t *testing.T) {
	for name, c := range map[string]struct {
		want  Rule
		spoil func(*History)
	}{
		"a lost tail":            {LostMessage, func(h *History) { h.finally(0, 1) }},
		"an overwritten message": {LostMessage, func(h *History) { h.another(20, 2, "", 0) }},
		"a short replay":         {LostMessage, func(h *History) { h.Reads = append(h.Reads, read(20, 0)) }},
		"a stop short of an ack": {LostMessage, func(h *History) {
			h.do(20, Stop, 0, OK, Description{ID: 1, End: 2, Stopped: true})
		}},
		"a loss below a cut": {LostMessage, func(h *History) { h.truncate(20, 2, OK); h.finally(0) }},
		"a loss after a cut": {LostMessage, func(h *History) { h.truncate(2, 0, OK); h.finally(0) }},
		"a refused cut": {LostMessage, func(h *History) {
			h.truncate(20, 2, Unavailable)
			h.finally(0, 1)
		}},
		"a head nobody purged": {LostMessage, func(h *History) {
			h.Reads = h.Reads[:1]
			h.Reads[0].From, h.Reads[0].Seen = 1, h.Reads[0].Seen[1:]
		}},
		"a lie that went unreported": {LostMessage, func(h *History) { h.harm(30, DropsSyncs, "n1"); h.finally(0, 1) }},
		"a stale stopped recording": {LostMessage, func(h *History) {
			h.do(5, Stop, 0, OK)
			h.do(7, Extend, 0, OK)
			h.Reads = append(h.Reads, read(20))
		}},
		"a stamp from the future": {Misdated, func(h *History) { h.Reads[0].Seen[2].Stamp = int64(time.Hour) }},
		"a stamp from the past":   {Misdated, func(h *History) { h.Began = int64(time.Hour) }},
		"a found loss with no lie": {Causeless, func(h *History) {
			h.harm(30, LosesUnsynced, "n1", "n2")
			h.findLoss(2)
		}},
		"a duplicate":      {Repeated, func(h *History) { h.finally(0, 1, 2, 2) }},
		"a wrong position": {Moved, func(h *History) { h.Sends[2].Position = 7 }},
		"a swap":           {Reordered, func(h *History) { h.finally(0, 2, 1) }},
		"swapped acks": {Reordered, func(h *History) {
			h.Reads, h.Sends[1].Position, h.Sends[2].Position = nil, 2, 1
		}},
		"a skipped position": {Reordered, func(h *History) { h.Reads[0].Seen[2].Position = 3 }},
		"a fence that leaks": {Reordered, func(h *History) {
			for i := range h.Sends {
				h.Sends[i].Name = "gateway"
			}
			h.another(20, 3, "gateway", 2)
		}},
		"a dirty read": {Uncommitted, func(h *History) {
			h.Sends[2].Outcome, h.Reads = Unknown, []Read{read(20, 0, 1, 2)}
			h.finally(0, 1)
		}},
		"a refused message":      {Uncommitted, func(h *History) { h.Sends[2].Outcome = DiskFull }},
		"an invented message":    {Uncommitted, func(h *History) { h.finally(0, 1, 2, 3) }},
		"a garbled message":      {Uncommitted, func(h *History) { h.Reads[0].Seen[1].Garbled = true }},
		"an undone truncation":   {Resurrected, func(h *History) { h.truncate(20, 2, OK) }},
		"an earlier stamp":       {TimeWentBack, func(h *History) { h.Reads[0].Seen[1].Stamp = -1 }},
		"one member's own stamp": {Disagreement, func(h *History) { h.Reads[1].Seen[2].Stamp = 1 }},
		"an unreadable copy":     {Disagreement, func(h *History) { h.Reads[1].Outcome = Unavailable }},

		"a block after a kill": {Causeless, func(h *History) { h.harm(30, "", "n1", "n2"); h.block() }},
		"a block at level 1": {Causeless, func(h *History) {
			h.Levels["orders"] = 1
			h.harm(30, LosesUnsynced, "n1", "n2")
			h.block()
		}},
		"a block before harm":          {Causeless, func(h *History) { h.harm(60, LosesAll, "n1"); h.block() }},
		"a lasting block after a tear": {Causeless, func(h *History) { h.blockAfterTear("accept the loss") }},
		"a conflict without a cut":     {Causeless, (*History).conflict},
		"a block after recovery": {Causeless, func(h *History) {
			h.harm(30, LosesUnsynced, "n1", "n2")
			h.Healthy = []Interval{during(40, 41)}
			h.block()
		}},
		"a loss elsewhere than a lie's": {Causeless, func(h *History) {
			h.harm(30, DropsSyncs, "n1")
			h.findLoss(2)
			h.Losses = append(h.Losses, Loss{during(60, 61), "orders", 1, 3, false})
		}},
		"a loss on a minority": {Causeless, func(h *History) { h.harm(30, LosesUnsynced, "n1"); h.acceptLoss(3) }},
		"a truncation nobody did": {Causeless, func(h *History) {
			h.Reads = []Read{{Recording: 1, Outcome: Truncated}}
		}},
		"damage nobody did": {Causeless, func(h *History) { h.Reads = []Read{{Recording: 1, Outcome: Damaged}} }},
		"a limit once descriptors are back": {Causeless, func(h *History) {
			h.Faults = []Fault{{Interval: during(10, 15), Kind: NoDescriptors}}
			h.do(20, List, 0, Limit)
		}},
		"an error of no kind": {Causeless, func(h *History) { h.do(20, Stop, 0, "untyped") }},

		"a stale list": {NotLinearizable, func(h *History) {
			h.do(20, Stop, 0, OK)
			h.do(30, List, 0, OK, active)
		}},
		"a vanished recording": {NotLinearizable, func(h *History) { h.do(20, List, 0, OK) }},
		"a refusal with effect": {NotLinearizable, func(h *History) {
			h.do(20, Stop, 0, Unavailable)
			h.do(30, List, 0, OK, stopped)
		}},
		"two extends": {NotLinearizable, func(h *History) {
			h.do(20, Stop, 0, OK)
			h.do(30, Extend, 0, OK)
			h.do(30, Extend, 0, OK)
		}},
		"two active": {NotLinearizable, func(h *History) {
			h.do(20, Start, 0, OK)
			h.Operations[1].Recording = 2
		}},
		"an id used again": {NotLinearizable, func(h *History) {
			h.do(20, Stop, 0, OK)
			h.do(30, Purge, 0, OK)
			h.do(40, Start, 0, OK)
		}},
		"a purge while active":  {NotLinearizable, func(h *History) { h.do(20, Purge, 0, OK) }},
		"a claim while stopped": {NotLinearizable, func(h *History) { h.do(20, Stop, 0, OK); h.do(30, Claim, 0, OK) }},
		"a stop that moves": {NotLinearizable, func(h *History) {
			h.do(20, Stop, 0, OK, stopped)
			h.do(30, List, 0, OK, Description{ID: 1, End: 4, Stopped: true})
		}},
		"a purge too far": {NotLinearizable, func(h *History) {
			h.do(20, PurgeSegments, 1, OK, Description{ID: 1, Start: 2, End: 3})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			h := sound()
			c.spoil(h)
			if got := h.Check(); !slices.ContainsFunc(got, func(v Violation) bool { return v.Rule == c.want }) {
				t.Errorf("got %v, want %q", got, c.want)
			}
		})
	}
}

func TestWhatIsAllowedPasses(t *testing.T) {
	for name, change := range map[string]func(*History){
		"nothing":                func(*History) {},
		"unknown and stored":     func(h *History) { h.Sends[2].Outcome = Unknown },
		"unknown and absent":     func(h *History) { h.Sends[2].Outcome = Unknown; h.finally(0, 1) },
		"a replay before an ack": func(h *History) { h.Reads = append(h.Reads, read(12, 0)) },
		"a position used again": func(h *History) {
			h.truncate(20, 2, OK)
			h.do(30, Extend, 0, OK)
			h.another(40, 2, "", 0)
		},
		"an unknown cut done":   func(h *History) { h.truncate(20, 2, Unknown); h.finally(0, 1) },
		"an unknown cut undone": func(h *History) { h.truncate(20, 2, Unknown); h.do(30, List, 0, OK, stopped) },
		"a list during a stop":  func(h *History) { h.do(20, Stop, 0, OK); h.do(20, List, 0, OK, active) },
		"a late unknown stop": func(h *History) {
			h.do(20, Stop, 0, Unknown)
			h.do(30, List, 0, OK, active)
			h.do(40, List, 0, OK, stopped)
		},
		"a reported lie": func(h *History) { h.harm(30, DropsSyncs, "n1"); h.findLoss(2); h.finally(0, 1) },
		"a limit without descriptors": func(h *History) {
			h.Faults = []Fault{{Interval: during(10, 25), Kind: NoDescriptors}}
			h.do(20, List, 0, Limit)
		},
		"a lie that a standby notes too": func(h *History) {
			h.harm(30, DropsSyncs, "n1")
			h.findLoss(2)
			h.Losses = append(h.Losses, Loss{during(60, 61), "orders", 1, 2, false})
			h.finally(0, 1)
		},
		"a blocked end": func(h *History) { h.do(20, List, 0, OK, Description{ID: 1, Blocked: true}) },
		"a block after old rot": func(h *History) {
			h.harm(30, Rots, "n1")
			h.Healthy = []Interval{during(40, 41)}
			h.block()
		},
		"a block after holes on a single node": func(h *History) {
			h.blockAfterTear("accept the loss")
			h.Faults[0].Holed, h.Faults[0].Voters = true, 1
		},
		"a block after a tear on a full disk": func(h *History) {
			h.blockAfterTear("accept the loss")
			h.Faults = append(h.Faults, Fault{Interval: during(31, 32), Members: []string{"n1"}, NoRoom: true})
		},
		"a wait after a tear":    func(h *History) { h.blockAfterTear("waiting for n2") },
		"a conflict after a cut": func(h *History) { h.conflict(); h.truncate(20, 2, OK); h.finally(0, 1) },
		"a loss on a majority": func(h *History) {
			h.harm(30, LosesUnsynced, "n1", "n2")
			h.block()
			h.acceptLoss(2)
			h.finally(0, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := sound()
			change(h)
			if got := h.Check(); got != nil {
				t.Errorf("got %v", got)
			}
		})
	}
}
