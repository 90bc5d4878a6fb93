package grid

import (
	"testing"
	"time"
)

func TestTheWaitEndsOnTheGridAndIsNeverShort(t *testing.T) {
	const ms = time.Millisecond
	wholeSecond := time.Unix(1_800_000_000, 0)
	for _, row := range []struct {
		sentence           string
		past, period, want time.Duration
	}{
		{"on time", 0, 100 * ms, 100 * ms},
		{"the work's own time comes off the wait", 7 * ms, 100 * ms, 93 * ms},
		{"a turn that came early is not taken twice", -1 * ms, 100 * ms, 101 * ms},
		{"one that came late leaves the next out", 90 * ms, 100 * ms, 110 * ms},
		{"a longer period ends where a shorter one does", 307 * ms, time.Second, 693 * ms},
	} {
		now := wholeSecond.Add(row.past)
		if got := Next(now, row.period).Sub(now); got != row.want {
			t.Errorf("%s: got %v, want %v", row.sentence, got, row.want)
		}
	}
}
