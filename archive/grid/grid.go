// Package grid times periodic work. What an idle process costs is mostly being woken, so all such work is done at
// multiples of its period on the system's clock. Periods that divide each other then share their wake-ups, and so do
// members whose clocks agree. Nothing but that saving depends on the clock being right.
package grid

import "time"

// Next returns a period's next turn, which is between half a period and one and a half from now. Work that is done
// within half a period thus gets a turn in each, and a turn that came late is not followed by another at once.
func Next(now time.Time, period time.Duration) time.Time {
	// Adding to now keeps its monotonic reading, so that setting the clock does not move the result.
	return now.Add(now.Round(period).Add(period).Sub(now))
}

// Until returns the wait for Next.
func Until(period time.Duration) time.Duration {
	now := time.Now()
	return Next(now, period).Sub(now)
}
