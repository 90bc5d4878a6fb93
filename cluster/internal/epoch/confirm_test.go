package epoch

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// askers call rounds.share, with a question that waits for the test's answer.
type askers struct {
	rounds   rounds
	answers  chan bool
	outcomes chan bool
}

func newAskers() *askers { return &askers{answers: make(chan bool), outcomes: make(chan bool, 100)} }

// arrive returns once so many more callers are asking or waiting.
func (a *askers) arrive(ctx context.Context, count int) {
	life := wait.NewLife(ctx)
	ask := func() bool { return <-a.answers }
	for range count {
		go func() { a.outcomes <- a.rounds.share(ctx, life, ask) }()
	}
	synctest.Wait()
}

func (a *askers) expect(t *testing.T, count int, agreed bool) {
	t.Helper()
	synctest.Wait()
	if len(a.outcomes) != count {
		t.Fatalf("%d callers have an outcome, want %d", len(a.outcomes), count)
	}
	for range count {
		if got := <-a.outcomes; got != agreed {
			t.Errorf("a caller gets %v, want %v", got, agreed)
		}
	}
}

func TestCallersShareOnlyARoundThatBeginsAfterTheirCalls(t *testing.T) {
	for _, first := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			a := newAskers()
			a.arrive(t.Context(), 1)
			a.arrive(t.Context(), 50)
			a.answers <- first
			a.expect(t, 1, first)
			a.answers <- !first
			a.expect(t, 50, !first)

			a.arrive(t.Context(), 1)
			a.expect(t, 0, false)
			a.answers <- first
			a.expect(t, 1, first)
		})
	}
}

func TestARoundOutlivesTheCallerThatBeganIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAskers()
		impatient, giveUp := context.WithCancel(t.Context())
		a.arrive(t.Context(), 1)
		a.arrive(impatient, 1)
		a.arrive(t.Context(), 3)
		a.answers <- true
		a.expect(t, 1, true)
		giveUp()
		a.expect(t, 1, false)
		a.answers <- true
		a.expect(t, 3, true)
		if begun := a.rounds.begun.Load(); begun != 2 {
			t.Errorf("%d rounds were begun", begun)
		}
	})
}
