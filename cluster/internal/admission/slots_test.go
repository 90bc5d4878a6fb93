package admission

import (
	"fmt"
	"testing"
	"testing/synctest"
)

func TestSlotsKeepAReserveForHostsThatHoldFew(t *testing.T) {
	for _, c := range []struct{ limit, few, reserve int }{{1, 1, 1}, {2, 2, 2}, {16, 4, 4}, {256, 4, 32}} {
		synctest.Test(t, func(t *testing.T) {
			s := NewSlots(c.limit)
			var held []func()
			gets := func(host string, want int) {
				t.Helper()
				before := len(held)
				for release, ok := s.Take(host); ok; release, ok = s.Take(host) {
					held = append(held, release, release)
				}
				if got := (len(held) - before) / 2; got != want {
					t.Fatalf("with a limit of %d, %s got %d, want %d", c.limit, host, got, want)
				}
			}
			for range 2 {
				gets("greedy", c.limit)
				for host := range c.reserve / c.few {
					gets(fmt.Sprint("host ", host), c.few)
				}
				gets("late", 0)
				for _, release := range held {
					release()
				}
				if held = nil; len(s.hosts) != 0 {
					t.Fatalf("accounts are left: %v", s.hosts)
				}
			}
		})
	}
}
