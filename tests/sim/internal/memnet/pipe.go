package memnet

import (
	"sync"
	"time"
)

// bufferSize is how much may be written and not yet read before a write blocks.
const bufferSize = 128 << 10

// pipe is one direction of a connection. All of its methods need the network's lock.
type pipe struct {
	network *Network
	flow    Flow

	packets  []packet // written and not yet read, in order
	buffered int
	// busyUntil is when a throttled link will have sent all of them.
	busyUntil time.Time
	ended     bool // the writer has closed or half-closed
	deaf      bool // the reader has closed

	resetAt   time.Time // when a reset reaches the reader
	resetHeld bool      // one was sent, and its flow is held

	readDeadline time.Time
	reading      bool
	// A waiting reader wakes at its alarm or by a nudge, so a packet costs it one wake-up.
	alarm *time.Timer
	nudge chan struct{}

	room sync.Cond // wakes writers
}

// packet is the bytes of one write, or with none the end of the stream.
type packet struct {
	data    []byte
	arrival time.Time
}

func newPipe(n *Network, flow Flow) *pipe {
	p := &pipe{network: n, flow: flow, resetAt: never, readDeadline: never, nudge: make(chan struct{}, 1)}
	p.alarm = time.NewTimer(time.Hour)
	p.alarm.Stop()
	p.room.L = &n.mu
	return p
}

func (p *pipe) send(data []byte) {
	wasEmpty := len(p.packets) == 0
	p.buffered += len(data)
	perByte := p.network.perByte(p.flow)
	for perByte > 0 && len(data) > packetSize {
		p.packets = append(p.packets, p.dispatch(data[:packetSize], perByte))
		data = data[packetSize:]
	}
	p.packets = append(p.packets, p.dispatch(data, perByte))
	if wasEmpty {
		p.changed()
	}
}

// dispatch puts a packet on its way, behind those that a throttled link has yet to send.
func (p *pipe) dispatch(data []byte, perByte time.Duration) packet {
	arrival := p.network.arrival(p.flow, len(data))
	if perByte > 0 && !arrival.Equal(never) {
		queued := max(time.Until(p.busyUntil), 0) + time.Duration(len(data))*perByte
		p.busyUntil = time.Now().Add(queued)
		arrival = arrival.Add(queued)
	}
	return packet{data, arrival}
}

func (p *pipe) sendEnd() {
	if !p.ended {
		p.ended = true
		p.send(nil)
	}
	p.room.Broadcast()
}

// sendReset has a reset follow the packets that are on their way.
func (p *pipe) sendReset() {
	arrival := p.network.arrival(p.flow, 0)
	p.resetHeld = arrival.Equal(never)
	p.resetAt = earlier(p.resetAt, arrival)
	p.changed()
}

func (p *pipe) resetNow() {
	p.packets, p.buffered, p.resetAt = nil, 0, time.Now()
	p.changed()
	p.room.Broadcast()
}

func (p *pipe) isReset() bool { return !p.resetAt.Equal(never) && !time.Now().Before(p.resetAt) }

// resend sends what was held or throttled, if it no longer is.
func (p *pipe) resend() {
	now, perByte := time.Now(), p.network.perByte(p.flow)
	unthrottled := perByte == 0 && p.busyUntil.After(now)
	if unthrottled {
		p.busyUntil = now
	}
	for i, waiting := range p.packets {
		if waiting.arrival.Equal(never) || unthrottled && waiting.arrival.After(now) {
			p.packets[i] = p.dispatch(waiting.data, perByte)
			p.changed()
		}
	}
	if p.resetHeld {
		p.sendReset()
	}
}

// take moves what has arrived to buffer, and reports whether it has reached the end of the stream.
func (p *pipe) take(buffer []byte, now time.Time) (taken int, atEnd bool) {
	for len(p.packets) > 0 && taken < len(buffer) && !now.Before(p.packets[0].arrival) {
		first := &p.packets[0]
		if first.data == nil {
			return taken, true
		}
		copied := copy(buffer[taken:], first.data)
		first.data = first.data[copied:]
		taken += copied
		p.buffered -= copied
		if len(first.data) == 0 {
			p.packets = append(p.packets[:0], p.packets[1:]...)
		}
		p.room.Broadcast()
	}
	return taken, false
}

// await gives the lock up until something may have happened for the reader.
func (p *pipe) await() {
	p.reading = true
	p.changed()
	p.network.mu.Unlock()
	select {
	case <-p.alarm.C:
	case <-p.nudge:
	}
	p.network.mu.Lock()
	p.reading = false
}

// changed sets a waiting reader's alarm for the next thing that will happen to it.
func (p *pipe) changed() {
	if !p.reading {
		return
	}
	next := p.resetAt
	if len(p.packets) > 0 {
		next = p.packets[0].arrival
	}
	next = earlier(next, p.readDeadline)
	switch wait := time.Until(next); {
	case p.deaf || wait <= 0:
		select {
		case p.nudge <- struct{}{}:
		default:
		}
	case !next.Equal(never):
		p.alarm.Reset(wait)
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
