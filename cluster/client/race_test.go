package client

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

func TestRace(t *testing.T) {
	type way struct {
		takes time.Duration
		err   error
	}
	const hangs, quick = time.Hour, time.Millisecond
	broken, full, gone := errors.New("broken"), fault.New(fault.Limit, "full"), fault.New(fault.NotFound, "gone")
	for _, c := range []struct {
		name   string
		ways   []way
		winner int
		after  time.Duration
	}{
		{"a quick way is the only one tried", []way{{quick, nil}, {0, nil}}, 0, quick},
		{"a way that hangs costs its head start", []way{{hangs, nil}, {hangs, nil}, {0, nil}}, 2, 2 * headStart},
		{"a failure costs nothing", []way{{0, broken}, {0, nil}}, 1, 0},
		{"a slow way is not cut off", []way{{time.Minute, nil}, {0, broken}}, 0, time.Minute},
		{"a refusal says more than a failure", []way{{0, broken}, {0, full}, {0, broken}}, 1, 0},
		{"a decisive failure ends it", []way{{hangs, nil}, {0, gone}, {0, nil}}, 1, headStart},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				got := race[int]{
					tries: len(c.ways),
					try: func(ctx context.Context, i int) (int, error) {
						select {
						case <-time.After(c.ways[i].takes):
							return i, c.ways[i].err
						case <-ctx.Done():
							return i, ctx.Err()
						}
					},
					decisive: func(_ int, err error) bool { return errors.Is(err, gone) },
				}.run(t.Context())
				took := time.Since(began)
				if got.number != c.winner || !errors.Is(got.err, c.ways[c.winner].err) || took != c.after {
					t.Errorf("got %+v after %v, want way %d after %v", got, took, c.winner, c.after)
				}
			})
		})
	}
}

func TestARaceReleasesTheAnswersThatCameSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var discarded []int
		got := race[int]{
			tries: 2,
			try: func(ctx context.Context, i int) (int, error) {
				if i == 0 {
					<-ctx.Done()
				}
				return i, nil
			},
			discard: func(i int) { discarded = append(discarded, i) },
		}.run(t.Context())
		if got.answer != 1 || !slices.Equal(discarded, []int{0}) {
			t.Errorf("got %+v, and %v was discarded", got, discarded)
		}
	})
}
