package replay

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

func waitingFor(d time.Duration) []step {
	const every = 200 * time.Millisecond
	return slices.Repeat([]step{{piece: Piece{Behind: Waiting}, delay: every}}, int(d/every))
}

func TestSourceThatWaitsForTheColdStoreIsNotLeft(t *testing.T) {
	scripted(t, func(t *testing.T, s *stage) {
		m := merge(time.Minute, s.source("a", nil, append(waitingFor(20*time.Second), batches(0))...), s.source("b", nil))
		defer m.Close()
		if piece, err := m.Next(t.Context()); err != nil || piece.End != 2 || len(s.opened) != 1 {
			t.Errorf("got up to %d (%v) from %v", piece.End, err, s.opened)
		}
	})
}

func TestWaitingForTheColdStoreIsNoProgress(t *testing.T) {
	failure := step{err: fault.New(fault.Unavailable, "the cold store fails")}
	for _, steps := range [][]step{waitingFor(time.Hour), append(waitingFor(time.Second), failure)} {
		scripted(t, func(t *testing.T, s *stage) {
			m, began := merge(10*time.Second, s.source("a", nil, steps...)), time.Now()
			defer m.Close()
			err := drain(t.Context(), m)
			named := errors.Is(err, fault.Unavailable) && strings.Contains(err.Error(), "cold store")
			if !named || time.Since(began) > 11*time.Second {
				t.Errorf("after %v: %v", time.Since(began), err)
			}
		})
	}
}
