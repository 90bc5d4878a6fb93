package udp

import (
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

const (
	// nakInterval is a little over the time for which a sender ignores repeats.
	nakInterval = resendInterval + 2*time.Millisecond
	// naksAtOnce is how many ranges a stock sender resends at a time.
	naksAtOnce = 16
	// lateResends is how long to wait for what a sender resent just before it moved on.
	lateResends = 300 * time.Millisecond
	// stillThere is how recently a sender must have been heard for NAKs to be worth repeating.
	stillThere = 5 * beat
)

// repair is an image's progress in getting what it misses.
type repair struct {
	// asked is where the last NAK ended. A gap from there on is asked for at once.
	asked frame.Position
	// at is when all gaps were last asked for.
	at time.Time
	// ignored is how long a sender that is heard has been asked in vain.
	ignored time.Duration
}

// askForNewGaps sends NAKs for gaps that have had none.
func (m *Image) askForNewGaps(now time.Time) {
	if m.failure != nil || m.frames.received() >= m.highest {
		return
	}
	if m.repair.asked <= m.frames.received() {
		m.repair.at = now
	}
	m.askFrom(m.repair.asked)
	m.pulse.within(now, nakInterval, m.onTick)
}

// askAgain repeats the NAKs, or finds that they are of no use.
func (m *Image) askAgain(now time.Time, elapsed time.Duration) {
	received := m.frames.received()
	hasRoom := received < m.frames.taken()+m.maxWindow
	isHeard := m.silence < stillThere
	if m.failure != nil || received >= m.highest || !hasRoom || !isHeard {
		return
	}
	m.repair.ignored += elapsed
	// A stock sender keeps half a term and the longest message. One that keeps more gets the time to show it.
	kept := frame.Position(int(m.geometry.TermLength)/2 + frame.MaxMessage(m.geometry))
	movedOn := m.highest-received > kept && m.repair.ignored >= lateResends
	if movedOn || m.repair.ignored >= max(m.receiver.config.Silence, defaultSilence) {
		m.failure = &GapError{From: received, To: m.highest}
		signal(m.ready)
		return
	}
	if now.Sub(m.repair.at) >= resendInterval {
		m.repair.at = now
		m.askFrom(received)
	}
	m.pulse.within(now, nakInterval, m.onTick)
}

// askFrom sends NAKs for the gaps that begin between a position and the end of the window.
func (m *Image) askFrom(position frame.Position) {
	room := m.frames.taken() + m.maxWindow
	sent := 0
	for from, to := range m.frames.gaps(m.highest) {
		if from >= room || sent == naksAtOnce {
			return
		}
		if from >= position {
			// A sender resends only whole frames, so a NAK that is cut short must still have room for one.
			m.repair.asked = m.sendNak(from, min(to, max(room, from+frame.Position(m.geometry.MTU))))
			sent++
		}
	}
}

// sendNak asks for as much of a range as lies in one term, and returns where that ends.
func (m *Image) sendNak(from, to frame.Position) frame.Position {
	to = min(to, frame.TermEnd(m.geometry, from))
	nak := frame.Nak{Stream: m.stream, Length: int32(to - from)}
	nak.TermID, nak.TermOffset = frame.TermOf(m.geometry, from)
	m.send(nak.Append(m.socket.scratch))
	m.socket.counters.NaksSent.Add(1)
	return to
}
