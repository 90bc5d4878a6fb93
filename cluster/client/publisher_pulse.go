package client

import (
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// vitals is what a publisher has seen of its present connection. It is for the goroutine that reads it.
type vitals struct {
	conn *transport.Conn

	heard     time.Time // when a frame last came, give or take one look
	received  int64     // by then
	moved     time.Time // when the connection was made, or a batch last advanced on it
	arrived   int       // bytes of the oldest batch that the leader has, while that is not all
	beganSlow time.Time // when that batch was first seen on its way
}

func newVitals(conn *transport.Conn) *vitals {
	now := time.Now()
	return &vitals{conn: conn, heard: now, moved: now, received: conn.Received()}
}

// advance reports whether a pulse shows more of the oldest batch than the one before.
func (v *vitals) advance(pulse wire.Pulse) bool {
	if pulse.Arrived <= v.arrived {
		return false
	}
	v.moved = time.Now()
	if v.arrived == 0 {
		v.beganSlow = v.moved
	}
	v.arrived = pulse.Arrived
	return true
}

// acknowledged notes that another batch is the oldest now.
func (v *vitals) acknowledged() { v.arrived = 0 }

// look has the dialer check a connection that has missed the leader's pulses, and close it if it is dead.
func (v *vitals) look(stalled time.Duration) {
	if received := v.conn.Received(); received != v.received {
		v.received, v.heard = received, time.Now()
	}
	silent := min(stalled, time.Since(v.heard))
	if v.arrived > 0 {
		silent -= wire.Patience(0, v.moved.Sub(v.beganSlow))
	}
	if silent >= 3*wire.PulseEvery/2 {
		v.conn.Doubt(silent)
	}
}

// noteArrived counts it as progress if a leader has more of the oldest batch than ever. Bytes that it has had
// before do not count, or a batch that is cut off and resent again and again would never time out.
func (p *Publisher) noteArrived(bytes int, at leader) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		return
	}
	if oldest := p.queue[0]; oldest.arrivedAt == nil || bytes > oldest.arrived || at.follows(*oldest.arrivedAt) {
		oldest.arrived, oldest.arrivedAt = bytes, &at
		p.waiting = time.Now()
	}
}
