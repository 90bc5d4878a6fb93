package wire

import "time"

// Patience is how long a connection may be silent. It grows from the usual with the time that has gone into the
// transfer under way: a link that slow also pauses for longer, and there is more to lose by starting again.
func Patience(usual, invested time.Duration) time.Duration {
	const most = 5 * time.Second
	return max(usual, min(invested, most))
}
