package wire

import (
	"encoding/binary"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/transport"
)

// beatPadding makes a heartbeat longer than an Ethernet packet. A path that drops only large packets
// then stops the heartbeats as it stops the data, and so cannot pass for a sound one.
var beatPadding [2 << 10]byte

// copyRateSize is the size of the number that follows the fields of an Answer.
const copyRateSize = 8

// Beat is the Heartbeat frame that a follower sends at intervals.
type Beat struct {
	// Stamp is the follower's own clock.
	Stamp time.Duration
	// DiskDelay is how much the sender's disk holds it up.
	DiskDelay time.Duration
	Flags     LinkFlags
}

// Answer is the Heartbeat frame that the leader sends back. A leader of format 1 leaves it all 0.
type Answer struct {
	// Stamp is that of the Beat.
	Stamp     time.Duration
	DiskDelay time.Duration
	// Behind is how long ago the leader committed something that this follower has not acknowledged.
	Behind time.Duration
	// Index is the newest catalog entry that the leader's files reflect.
	Index catalog.Index
	// CopyRate is the bytes a second at which the follower should replay history, or 0 for no limit.
	CopyRate int64
}

// Post queues the heartbeat. A failure shows on the next read.
func (b Beat) Post(conn *transport.Conn) {
	postPadded(conn, fields(uint64(b.Stamp), uint64(b.DiskDelay), 0, uint64(b.Flags)), nil)
}

// Post queues the answer. A failure shows on the next read.
func (a Answer) Post(conn *transport.Conn) {
	var copyRate [copyRateSize]byte
	binary.LittleEndian.PutUint64(copyRate[:], uint64(a.CopyRate))
	postPadded(conn, fields(uint64(a.Stamp), uint64(a.DiskDelay), uint64(a.Behind), uint64(a.Index)), copyRate[:])
}

func postPadded(conn *transport.Conn, f Fields, more []byte) {
	padding := beatPadding[:]
	if conn.Backlog() > 0 {
		padding = nil // what is queued tries the path just as well
	}
	_ = conn.Post(Heartbeat, f[:], more, padding)
}

// ParseBeat decodes a follower's heartbeat.
func ParseBeat(payload []byte) (Beat, error) {
	f, _, err := parse(payload)
	return Beat{Stamp: time.Duration(f[0]), DiskDelay: time.Duration(f[1]), Flags: LinkFlags(f[3])}, err
}

// ParseAnswer decodes a leader's.
func ParseAnswer(payload []byte) (Answer, error) {
	f, rest, err := parse(payload)
	answer := Answer{
		Stamp:     time.Duration(f[0]),
		DiskDelay: time.Duration(f[1]),
		Behind:    time.Duration(f[2]),
		Index:     catalog.Index(f[3]),
	}
	if len(rest) >= copyRateSize {
		answer.CopyRate = int64(binary.LittleEndian.Uint64(rest))
	}
	return answer, err
}
