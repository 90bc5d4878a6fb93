package rules

import (
	"slices"
	"testing"
	"time"
)

func TestNextCopyRate(t *testing.T) {
	const least, ms = LeastCopyRate, time.Millisecond
	beats := func(count int, in CopyInput) []CopyInput {
		in.Elapsed = Beat
		return slices.Repeat([]CopyInput{in}, count)
	}
	calm := beats(20, CopyInput{Slowest: ms})
	unharmed := func(count int) []CopyInput { return beats(count, CopyInput{Slowest: ms, Copying: true}) }
	harmed := func(count int) []CopyInput { return beats(count, CopyInput{Slowest: 2 * ms, Copying: true}) }
	silent := func(count int) []CopyInput { return beats(count, CopyInput{Copying: true}) }

	for _, test := range []struct {
		name      string
		beats     []CopyInput
		low, high int64
	}{
		{"no producers, no limit", silent(1), 0, 0},
		{"a replay would begin slowly", calm, least, least},
		{"it speeds up while commits are as usual", slices.Concat(calm, unharmed(15)), 2 * least, 3 * least},
		{"and in the end is let go", slices.Concat(calm, unharmed(80)), 0, 0},
		{"slow commits bring it down within a second", slices.Concat(calm, unharmed(80), harmed(10)), least, least},
		{"but never below the least, nor do they become usual", slices.Concat(calm, harmed(500)), least, least},
		{"a short pause of the producers keeps the limit", slices.Concat(calm, silent(2)), least, 2 * least},
		{"a long one lifts it", slices.Concat(calm, silent(3)), 0, 0},
		{"producers that come back find it low", slices.Concat(calm, silent(50), unharmed(1)), least, least},
		{"a new leader learns at the least rate", harmed(leastBeats), least, least},
		{"and then goes on from there", harmed(leastBeats + 15), 2 * least, 3 * least},
		{
			"what is usual follows the load",
			slices.Concat(calm, beats(usualBeats, CopyInput{Slowest: 2 * ms}), harmed(15)), 2 * least, 3 * least,
		},
		{
			"busy producers are always overtaken",
			slices.Concat(calm, beats(50, CopyInput{Slowest: time.Second, Appended: 50e6, Copying: true})),
			least + 1000e6, least + 1000e6,
		},
		{
			"a member that commits wait for is not held back",
			slices.Concat(calm, beats(1, CopyInput{Slowest: time.Second, Copying: true, Needed: true})), 0, 0,
		},
	} {
		var rate CopyRate
		for _, in := range test.beats {
			rate = NextCopyRate(rate, in)
		}
		if rate.Limit < test.low || rate.Limit > test.high || len(rate.usual) > usualBeats {
			t.Errorf("%s: got %+v, want a limit from %d to %d", test.name, rate, test.low, test.high)
		}
	}
}
