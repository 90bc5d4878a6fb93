package transport

// wideBuffer lets a reader take in several full batches at once, which then share one write to the disk and one
// acknowledgement.
const wideBuffer = 2 << 20

// WideBuffers bounds how many of the connections that share it read with a buffer of 2 MiB.
type WideBuffers chan struct{}

// NewWideBuffers allows so many at a time.
func NewWideBuffers(count int) WideBuffers { return make(WideBuffers, count) }

// Widen lets Read use one of the wide buffers, if one is free, while frames come faster than it reads them. With a
// budget, it gives that back whenever it has caught up. Only the reading goroutine may call Widen, and it must call
// done after its last Read.
func (c *Conn) Widen(from WideBuffers) (done func()) {
	c.in.wideBuffers = from
	return func() {
		c.in.narrow()
		c.in.wideBuffers = nil
	}
}

// largest is the size of the buffer, at most, unless it holds one oversized frame.
func (r *reader) largest() int {
	if r.wide {
		return wideBuffer
	}
	return fullBuffer
}

// tryWiden reports whether the reader has got the right to a wide buffer. It never waits.
func (r *reader) tryWiden() bool {
	select {
	case r.wideBuffers <- struct{}{}:
		r.wide = true
	default:
	}
	return r.wide
}

// narrow gives that right back, if the reader has it.
func (r *reader) narrow() {
	if r.wide {
		<-r.wideBuffers
		r.wide = false
	}
}
