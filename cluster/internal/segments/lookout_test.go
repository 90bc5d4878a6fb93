package segments

import (
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

func TestLimitsAreLookedAtOftenOnlyWhileMessagesCome(t *testing.T) {
	began := time.Unix(1_800_000_000, 0)
	var looks lookout
	for _, step := range []struct {
		at      time.Duration
		written int64
		want    time.Duration
	}{
		{0, 0, rules.Beat},
		{time.Second, 10, sizeCheckEvery},
		{1500 * time.Millisecond, 10, sizeCheckEvery},
		{2 * time.Second, 10, rules.Beat},
	} {
		if got := looks.pause(step.written, began.Add(step.at)); got != step.want {
			t.Errorf("at %v the pause is %v, and not %v", step.at, got, step.want)
		}
	}
}
