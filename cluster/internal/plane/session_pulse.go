package plane

import (
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// pulser tells a producer that waits for an acknowledgement that its connection works, and how much of its
// batch has arrived. Its timer runs only while the session has work, so an idle producer costs nothing.
// A nil pulser does nothing.
type pulser struct {
	session *session
	timer   *time.Timer
	armed   atomic.Bool
	ended   atomic.Bool

	taken   atomic.Int64 // how many of the connection's bytes belong to batches that have been read whole
	storing atomic.Bool  // those batches are not all queued for an acknowledgement yet
}

// startPulses is for the goroutine that reads the connection, as are the methods that it calls later.
func (s *session) startPulses() *pulser {
	if !s.open.Pulses {
		return nil
	}
	p := &pulser{session: s}
	p.timer = time.AfterFunc(time.Hour, p.pulse)
	p.timer.Stop()
	p.taken.Store(s.conn.Received())
	s.conn.OnArrival(p.arm)
	return p
}

func (p *pulser) stop() {
	if p != nil {
		p.ended.Store(true)
		p.timer.Stop()
	}
}

// beginStore notes that whole batches have been read.
func (p *pulser) beginStore() {
	if p != nil {
		conn := p.session.conn
		p.storing.Store(true)
		p.taken.Store(conn.Received() - int64(conn.Unread()))
		p.arm()
	}
}

func (p *pulser) endStore() {
	if p != nil {
		p.storing.Store(false)
	}
}

func (p *pulser) arm() {
	if !p.armed.Load() && !p.armed.Swap(true) {
		p.timer.Reset(wire.PulseEvery)
	}
}

// pulse takes no lock of the replica's, so it goes on while the disk is slow.
func (p *pulser) pulse() {
	conn := p.session.conn
	p.armed.Store(false) // first, so that bytes which come from now on set the timer again
	partial := conn.Received() - p.taken.Load()
	owesAck := p.storing.Load() || p.session.waiting.Load() > 0
	if p.ended.Load() || !owesAck && partial <= 0 {
		return
	}
	var pulse wire.Pulse
	if !owesAck {
		pulse.Arrived = int(partial) // all earlier batches are acknowledged, so this is the producer's oldest
	}
	if conn.Backlog() == 0 {
		fields := pulse.Fields()
		_ = conn.Post(wire.Working, fields[:]) // a failure shows on the next read
	}
	p.arm()
}
