package admission

import "testing"

func TestAPoolGivesNoHostEverythingAndForgetsNothing(t *testing.T) {
	p := newPool(3, 2)
	var held []func()
	take := func(host string, amount int64, want shortage) {
		t.Helper()
		giveBack, short := p.take(t.Context(), host, amount, 0)
		if short != want {
			t.Fatalf("%d for %s: shortage %d, want %d", amount, host, short, want)
		} else if short == none {
			held = append(held, giveBack)
		}
	}
	for range 2 {
		take("a", 2, none)
		take("a", 1, ofShare)
		take("b", 2, ofTotal)
		take("b", 1, none)
		take("c", 1, ofTotal)
		for _, giveBack := range held {
			giveBack()
		}
		if held = nil; len(p.hosts) != 0 {
			t.Fatalf("accounts are left: %v", p.hosts)
		}
	}
}
