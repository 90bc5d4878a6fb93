package udp

import "time"

// beat is how often a stream with nothing to do sends a heartbeat or a status message.
const beat = 100 * time.Millisecond

// pulse is a stream's timer. Its owner's lock guards it.
type pulse struct {
	timer *time.Timer
	last  time.Time
	due   time.Time // zero while the timer does not run
}

// within makes tick run after the delay, unless it is due sooner.
func (p *pulse) within(now time.Time, delay time.Duration, tick func()) {
	due := now.Add(delay)
	if !p.due.IsZero() && !due.Before(p.due) {
		return
	}
	if p.last.IsZero() {
		p.last = now
	}
	p.due = due
	if p.timer == nil {
		p.timer = time.AfterFunc(delay, tick)
	} else {
		p.timer.Reset(delay)
	}
}

// fired returns the time since the last tick. It leaves out time in which this process stood still, because the
// peer's datagrams may be waiting unread, and their lateness would be blamed on the peer.
func (p *pulse) fired(now time.Time) time.Duration {
	elapsed := min(now.Sub(p.last), 2*beat)
	p.last, p.due = now, time.Time{}
	return elapsed
}

func (p *pulse) stop() {
	if p.timer != nil {
		p.timer.Stop()
	}
	p.due = time.Time{}
}

// signal wakes whoever waits on a channel that has room for one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
