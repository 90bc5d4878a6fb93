package udp

import "time"

const (
	// nap is how long a busy socket lets datagrams pile up. It is the shortest sleep that Go's poller keeps.
	nap = time.Millisecond
	// A socket is busy if it gets busyBytes within busyTime.
	busyBytes, busyTime = 32 << 10, 2 * nap
	// roomyWindow lets a sender go on at full speed during a nap.
	roomyWindow = 512 << 10
)

// traffic decides when a socket's reader naps. Waking for each few datagrams costs far more than handling them: in
// the sender's kernel, here, and on every member that then gets a small batch. A quiet stream never waits.
type traffic struct {
	// These are about the reads since the socket was last empty. window is the smallest that they have served.
	bytes, window int

	since  time.Time
	recent int // bytes since then
}

func (t *traffic) add(bytes int) { t.bytes += bytes }

func (t *traffic) limitTo(window int) {
	if t.window == 0 || window < t.window {
		t.window = window
	}
}

// callsForNap is asked each time that the socket is empty.
func (t *traffic) callsForNap(now time.Time) bool {
	bytes, window := t.bytes, t.window
	t.bytes, t.window = 0, 0
	if now.Sub(t.since) > busyTime {
		t.since, t.recent = now, 0
	}
	t.recent += bytes
	if t.recent < busyBytes {
		return false
	}
	t.since, t.recent = now, 0
	wouldHoldSenderUp := window < roomyWindow || bytes > window/2
	return !wouldHoldSenderUp
}
