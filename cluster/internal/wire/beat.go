package wire

import (
	"time"

	"github.com/tapedeck/tapedeck/transport"
)

// beatPadding makes a heartbeat longer than an Ethernet packet. A path that drops only large packets
// then stops the heartbeats as it stops the data, and so cannot pass for a sound one.
var beatPadding [2 << 10]byte

// Beat is the fields of a Heartbeat frame. A follower sends one at intervals, and the leader answers each.
type Beat struct {
	// Stamp is the follower's own clock, which the answer repeats. A leader of format 1 leaves it 0.
	Stamp time.Duration
	// Behind is how long ago the leader committed something that this follower has not acknowledged.
	Behind time.Duration
	// DiskDelay is how much the sender's disk holds it up.
	DiskDelay time.Duration
	Flags     LinkFlags
}

// Post queues the heartbeat. A failure shows on the next read.
func (b Beat) Post(conn *transport.Conn) {
	f := fields(uint64(b.Stamp), uint64(b.Behind), uint64(b.DiskDelay), uint64(b.Flags))
	padding := beatPadding[:]
	if conn.Backlog() > 0 {
		padding = nil // what is queued tries the path just as well
	}
	_ = conn.Post(Heartbeat, f[:], padding)
}

// ParseBeat decodes a heartbeat.
func ParseBeat(payload []byte) (Beat, error) {
	f, _, err := parse(payload)
	beat := Beat{
		Stamp:     time.Duration(f[0]),
		Behind:    time.Duration(f[1]),
		DiskDelay: time.Duration(f[2]),
		Flags:     LinkFlags(f[3]),
	}
	return beat, err
}
