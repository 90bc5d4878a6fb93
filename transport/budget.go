package transport

import (
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// A frame that holds part of a budget must bring paceBytes in each paceInterval.
const (
	paceBytes    = 64 << 10
	paceInterval = 2 * time.Second
)

// SetBudget has Read ask for the memory of each frame that is larger than the connection's own
// buffer of 512 KiB. Read calls hold with the size before it allocates, and fails if that does. It
// calls hold with 0 once the payload has lapsed. Such a frame is refused if it arrives at less than
// 32 KiB a second. Only the reading goroutine may call SetBudget.
func (c *Conn) SetBudget(hold func(bytes int64) error) { c.hold = hold }

func (c *Conn) readWithinBudget() (FrameType, []byte, error) {
	if c.holding {
		c.in.makeRoom(headerSize) // lets go of the large buffer
		c.holding = false
		_ = c.hold(0) // giving back cannot fail
	}
	c.in.rest()
	for c.in.end-c.in.start < headerSize {
		if err := c.in.fill(headerSize); err != nil {
			return 0, nil, err
		}
	}
	h := (*header)(c.in.buffer[c.in.start:])
	size := headerSize + h.length()
	if size <= fullBuffer || h.check(c.in.limit.Load()) != nil {
		return c.in.next()
	}
	if err := c.hold(size); err != nil {
		return 0, nil, err
	}
	stop := c.watchPace()
	t, payload, err := c.in.next()
	if slow := stop(); slow {
		return 0, nil, fault.New(fault.Unavailable, "a frame of %d bytes came at under %d bytes in %s; send it again over a faster link, or split it",
			size, paceBytes, paceInterval)
	}
	c.holding = err == nil // a part of a frame stays in the buffer
	return t, payload, err
}

// watchPace interrupts a read that falls behind.
func (c *Conn) watchPace() (stop func() (slow bool)) {
	var decided atomic.Bool
	done := make(chan struct{})
	go func() {
		for before := c.Received(); ; before = c.Received() {
			select {
			case <-done:
				return
			case <-time.After(paceInterval):
			}
			if c.Received()-before < paceBytes && decided.CompareAndSwap(false, true) {
				_ = c.SetReadDeadline(time.Now())
				return
			}
		}
	}()
	return func() bool {
		close(done)
		return decided.Swap(true)
	}
}
