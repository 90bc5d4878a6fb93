package replay

import (
	"context"
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	// firstPatience is how long one source may be silent before the next is tried. It doubles while no
	// source makes progress, so that a slow link still gets a large batch through.
	firstPatience = 750 * time.Millisecond
	maxPatience   = 12 * time.Second
	// repairTime is how long sources that report damage are given to repair it.
	repairTime = 5 * time.Second
	roundPause = 20 * time.Millisecond
)

// search is the state of one call of Next. It goes in rounds, each of which tries every source once.
type search struct {
	began    time.Time     // or when it last made progress
	furthest int           // the most bytes of the next piece that any source has got through
	rounds   int           // how many have begun; 0 while only sources from an earlier call were tried
	patience time.Duration // for each source
	stalled  bool          // in this round a source has used up the patience
	cause    error         // the failure that says most
}

// noteFailure takes in a source that failed after so long.
func (s *search) noteFailure(err error, took time.Duration) {
	s.cause = telling(s.cause, err)
	// Only getting further counts, or a link that cuts every piece short would be tried for ever.
	if cut, partly := errors.AsType[*CutShort](err); partly && cut.Arrived > s.furthest {
		s.furthest = cut.Arrived
		if cut.At.After(s.began) {
			s.began = cut.At
		}
	}
	if s.rounds > 0 && took >= s.patience {
		s.stalled = true
	}
}

// endRound gives the next round more patience if this one ran out of it, as far as the timeout allows.
func (s *search) endRound(timeout time.Duration) {
	if !s.stalled {
		return
	}
	left := max(timeout-time.Since(s.began), firstPatience)
	s.patience = min(2*s.patience, maxPatience, left)
	s.stalled = false
}

// exhausted reports whether another round would be in vain.
func (s *search) exhausted(timeout time.Duration) bool {
	waited := time.Since(s.began)
	unrepaired := errors.Is(s.cause, fault.Damaged) && waited >= repairTime
	return waited >= timeout || unrepaired
}

// telling keeps the error that says most. Damage outranks a member that is merely down.
func telling(earlier, latest error) error {
	switch {
	case earlier == nil && latest == nil:
		return errors.New("no member has the recording")
	case latest == nil || errors.Is(earlier, fault.Damaged):
		return earlier
	}
	return latest
}

// final reports whether every other source would give the same answer.
func final(err error) bool {
	refusal, ok := errors.AsType[*fault.Error](err)
	if !ok {
		return false
	}
	switch refusal.Code {
	case fault.Unavailable, fault.OutcomeUnknown, fault.Blocked, fault.Damaged, fault.WrongTarget, fault.Limit:
		return false
	}
	return true
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(roundPause):
	}
}
