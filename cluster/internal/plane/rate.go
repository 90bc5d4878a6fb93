package plane

import "time"

// rateWindow is how many whole seconds a rate looks back, besides the one under way.
const rateWindow = 5

// rateMeter counts messages by the second. It needs no timer, so a quiet recording costs nothing.
type rateMeter struct {
	seconds [rateWindow + 1]struct {
		unix     int64
		messages uint64
	}
}

func (m *rateMeter) add(messages uint64, now time.Time) {
	unix := now.Unix()
	second := &m.seconds[uint64(unix)%uint64(len(m.seconds))]
	if second.unix != unix {
		second.unix, second.messages = unix, 0
	}
	second.messages += messages
}

func (m *rateMeter) perSecond(now time.Time) float64 {
	var messages uint64
	for _, second := range m.seconds {
		if age := now.Unix() - second.unix; 0 <= age && age <= rateWindow {
			messages += second.messages
		}
	}
	window := rateWindow*time.Second + time.Duration(now.Nanosecond())
	return float64(messages) / window.Seconds()
}

// Rate is how many messages a second this member has committed as leader in the last few. It takes r.mu.
func (r *Replica) Rate() float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.rate.perSecond(time.Now())
}
