package check

import "testing"

// forked is sound, but the promoted site had only the first two messages, and another has taken position 2.
func forked() *History {
	h := sound()
	h.Fork = &Fork{
		Interval: during(30, 31), Kept: []Recording{1}, Newest: 100, Ends: map[Recording]Position{1: 2},
		SetAside: []SetAside{{Recording: 1, First: 2, End: 3}},
	}
	h.another(40, 2, "", 0)
	return h
}

func TestAForcedPromotionIsJudged(t *testing.T) {
	// follow has a reader get so many of the old messages before the fork, and then the new one.
	follow := func(h *History, old ...int) {
		r := read(20, old...)
		r.Seen = append(r.Seen, Seen{Message: Message{2, 0}, Position: Position(len(old)), At: 50})
		r.Return, r.Outcome = 60, Abandoned
		h.Reads = append(h.Reads, r)
	}
	chained := active
	chained.Chain = chained.ID
	judgeEach(t, forked, map[string]spoiling{
		"the reported loss":             {"", func(*History) {}},
		"a reader that was not further": {"", func(h *History) { follow(h, 0, 1) }},
		"a roll that is lost": {"", func(h *History) {
			h.do(20, Roll, 0, OK, Description{ID: 2, Chain: 1, Previous: 1, Start: 3, End: 3})
			h.do(50, List, 0, OK, active)
		}},
		"a roll that is lost but for its chain": {"", func(h *History) {
			h.do(20, Roll, 0, OK, Description{ID: 2, Chain: 1, Previous: 1, Start: 3, End: 3})
			h.do(50, List, 0, OK, chained)
		}},
		"a commit that is lost": {"", func(h *History) {
			h.step(20, Open, 1, 0, OK)
			h.step(22, Commit, 1, 1, OK)
			h.step(50, Open, 2, 0, OK)
		}},

		"more than was reported":    {LostMessage, func(h *History) { h.Fork.Ends[1] = 3 }},
		"a chain with no roll":      {NotLinearizable, func(h *History) { h.do(50, List, 0, OK, chained) }},
		"nothing reported":          {LostMessage, func(h *History) { h.Fork.Ends = nil }},
		"nothing set aside":         {LostMessage, func(h *History) { h.Fork.SetAside = nil }},
		"a reader that was further": {Reordered, func(h *History) { follow(h, 0, 1, 2) }},
		"a commit lost afterwards": {CursorWentBack, func(h *History) {
			h.step(50, Open, 1, 0, OK)
			h.step(52, Commit, 1, 1, OK)
			h.step(60, Open, 2, 0, OK)
		}},
	})
}

func TestAStandbyExcusesNothingUntilASwitch(t *testing.T) {
	hurtStandby := func() *History {
		h := sound()
		h.Faults = []Fault{{
			Interval: during(30, 31), Members: []string{"n4"}, Harm: LosesUnsynced, Site: "B", Voters: 1, OnStandby: true,
		}}
		return h
	}
	switching := func(h *History) { h.Switches = []Interval{during(35, 70)} }
	judgeEach(t, hurtStandby, map[string]spoiling{
		"a loss after a switch": {"", func(h *History) { switching(h); h.acceptLoss(3) }},
		"a refusal in a switch": {"", func(h *History) { switching(h); h.do(40, Stop, 0, Standby) }},

		"a loss with no switch":    {Causeless, func(h *History) { h.acceptLoss(3) }},
		"a refusal with no switch": {Causeless, func(h *History) { h.do(40, Stop, 0, Standby) }},
	})
}
