package transport

import (
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// A frame that takes part of a budget must bring paceBytes in each paceInterval.
const (
	paceBytes    = 64 << 10
	paceInterval = 2 * time.Second
)

// SetBudget has Read ask for the memory of each frame that is larger than the connection's own
// buffer of 512 KiB. Read calls reserve with the size before it allocates, and fails if that does. It
// calls reserve with 0 once the payload has lapsed. Such a frame is refused if it arrives at less than
// 32 KiB a second. Only the reading goroutine may call SetBudget.
func (c *Conn) SetBudget(reserve func(bytes int64) error) { c.reserve = reserve }

// readWithinBudget is Read for when no whole frame is waiting, and so all earlier payloads have lapsed.
func (c *Conn) readWithinBudget() (FrameType, []byte, error) {
	if c.reserved {
		c.in.makeRoom(headerSize) // lets go of the large buffer
		c.reserved = false
		_ = c.reserve(0) // giving back cannot fail
	}
	c.in.rest()
	for c.in.unread() < headerSize {
		if err := c.in.fill(headerSize); err != nil {
			return 0, nil, err
		}
	}
	h := c.in.header()
	size := headerSize + h.length()
	if size <= fullBuffer || h.check(c.in.limit.Load()) != nil {
		return c.in.next() // which needs no more memory, or refuses the frame
	}
	if err := c.reserve(size); err != nil {
		return 0, nil, err
	}
	stopWatching := c.watchPace()
	t, payload, err := c.in.next()
	slow := stopWatching()
	if slow {
		return 0, nil, fault.New(fault.Unavailable,
			"a frame of %d bytes came at under %d bytes in %s; send it again over a faster link, or split it",
			size, paceBytes, paceInterval)
	}
	// After an error, part of the frame stays in the large buffer, which the next Read must not let go.
	c.reserved = err == nil
	return t, payload, err
}

// watchPace interrupts a read that falls behind. stop reports whether it did.
func (c *Conn) watchPace() (stop func() (slow bool)) {
	var decided atomic.Bool // by whichever comes first, the watcher's verdict or stop
	done := make(chan struct{})
	go func() {
		for {
			before := c.Received()
			select {
			case <-done:
				return
			case <-time.After(paceInterval):
			}
			if c.Received()-before >= paceBytes {
				continue
			}
			stopped := decided.Swap(true)
			if !stopped {
				_ = c.SetReadDeadline(time.Now())
			}
			return
		}
	}()
	return func() bool {
		close(done)
		return decided.Swap(true)
	}
}
