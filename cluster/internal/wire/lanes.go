package wire

import "github.com/tapedeck/tapedeck/transport"

const (
	// LaneCount is how many connections carry a standby's stream. Linux lets one have 4 MiB in flight, which on a path
	// of 100 ms is a third of a gigabit.
	LaneCount = 8
	// laneBytes is how much goes on one before the next has its turn.
	laneBytes = 256 << 10
)

// Lanes is one stream of frames on several connections. Both ends move to the next one by the same rule, so the frames
// arrive in order and need no numbers. It is for one goroutine.
type Lanes struct {
	Conns []*transport.Conn
	at    int
	bytes int
}

// Send is Conn.Send on the lane whose turn it is.
func (l *Lanes) Send(t transport.FrameType, payload []byte) error {
	conn := l.Conns[l.at]
	l.count(payload)
	return conn.Send(t, payload)
}

func (l *Lanes) count(payload []byte) {
	l.bytes += len(payload)
	if l.bytes >= laneBytes {
		l.at, l.bytes = (l.at+1)%len(l.Conns), 0
	}
}

// Rewind goes back to the first lane. Both ends do that whenever all has been sent, so that a light stream stays on one
// connection. TCP begins slowly on one that has been idle.
func (l *Lanes) Rewind() { l.at, l.bytes = 0, 0 }

// Close closes them all. Any goroutine may call it.
func (l *Lanes) Close() {
	for _, conn := range l.Conns {
		if conn != nil {
			_ = conn.Close()
		}
	}
}
