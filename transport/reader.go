package transport

import (
	"bytes"
	"errors"
	"io"
	"math/bits"
	"sync"
	"sync/atomic"
	"weak"
)

const (
	defaultLimit = 1 << 20
	firstBuffer  = 4 << 10
	fullBuffer   = 512 << 10 // a buffer is larger only if it is wide, or holds one oversized frame
	cheapMove    = 4 << 10
)

// reader splits a stream into frames in place.
//
// It reads ahead into the first half of its buffer only. The second half is for finishing a frame
// that began in the first, so large partial frames seldom have to be moved. It is for one goroutine,
// except for limit and received.
type reader struct {
	source     io.Reader
	secure     *secureStream // what source reads, if that has TLS
	limit      atomic.Int64
	received   atomic.Int64
	buffer     []byte
	start, end int  // buffer[start:end] has arrived and was not yet returned
	saturated  bool // the last read got all that it asked for

	rested int // the size of the buffer that rest gave up, to go straight back to

	wideBuffers WideBuffers // nil unless the reader may use one
	wide        bool        // it has taken one of them

	regular   []byte               // the buffer to go back to after an oversized frame
	oversized weak.Pointer[[]byte] // serves the next oversized frame, unless the collector comes first
}

func (r *reader) init(source io.Reader, early []byte) {
	r.source = source
	r.limit.Store(defaultLimit)
	r.buffer = make([]byte, max(firstBuffer, 1<<bits.Len(uint(len(early)))))
	r.end = copy(r.buffer, early)
}

// unread is how many bytes have arrived and were not yet returned.
func (r *reader) unread() int { return r.end - r.start }

// header returns the next frame's header, all of which must have arrived.
func (r *reader) header() *header { return (*header)(r.buffer[r.start:]) }

// buffered reports whether a whole frame has arrived.
func (r *reader) buffered() bool {
	have := r.unread()
	return have >= headerSize && r.header().length() <= int64(have-headerSize)
}

// take removes and returns the bytes that have arrived.
func (r *reader) take() []byte {
	rest := bytes.Clone(r.buffer[r.start:r.end])
	r.start = r.end
	return rest
}

func (r *reader) next() (FrameType, []byte, error) {
	for {
		need := headerSize
		if r.unread() >= headerSize {
			h := r.header()
			if err := h.check(r.limit.Load()); err != nil {
				return 0, nil, err
			}
			need += int(h.length())
			if stop := r.start + need; stop <= r.end {
				payload := r.buffer[r.start+headerSize : stop : stop]
				r.start = stop
				return h.frameType(), payload, nil
			}
		}
		if err := r.fill(need); err != nil {
			return 0, nil, err
		}
	}
}

// fill reads once, towards a frame of need bytes that begins at start.
func (r *reader) fill(need int) error {
	r.makeRoom(need)
	ahead := min(len(r.buffer), r.largest()) / 2
	stop := min(max(ahead, r.start+need+headerSize), len(r.buffer))
	n, err := r.source.Read(r.buffer[r.end:stop])
	r.end += n
	r.received.Add(int64(n))
	r.saturated = r.end == stop || r.secure != nil && r.secure.filled
	switch {
	case n > 0:
		return nil // an error that came with the bytes comes again
	case errors.Is(err, io.EOF) && r.end > r.start:
		return io.ErrUnexpectedEOF
	}
	return err
}

// makeRoom grows the buffer only in step with bytes that have really arrived.
func (r *reader) makeRoom(need int) {
	have := r.unread()
	size := len(r.buffer)
	pastOversized := size > r.largest() && need <= r.largest()
	worthMoving := have <= cheapMove || r.start+need > size
	switch {
	case pastOversized:
		large := r.buffer
		r.oversized = weak.Make(&large)
		r.moveTo(r.regular) // at most a header was read past the oversized frame
		r.regular = nil
	case size < fullBuffer && r.saturated:
		r.swapTo(max(min(2*size, fullBuffer), r.rested))
	case size == fullBuffer && r.saturated && need <= fullBuffer && r.tryWiden():
		r.swapTo(wideBuffer)
	case have == size:
		r.growForOversized(need)
	case r.start > 0 && worthMoving:
		r.moveTo(r.buffer)
	}
}

// growForOversized replaces a buffer that a part of one frame of need bytes has filled.
func (r *reader) growForOversized(need int) {
	size := len(r.buffer)
	if size <= r.largest() {
		r.regular = r.buffer
	}
	if spare := r.oversized.Value(); spare != nil && len(*spare) >= need {
		r.moveTo(*spare)
		return
	}
	r.moveTo(make([]byte, min(4*size, need+headerSize)))
}

// moveTo puts the unread bytes at the front of a buffer, which may be the present one.
func (r *reader) moveTo(buffer []byte) {
	r.end = copy(buffer, r.buffer[r.start:r.end])
	r.buffer = buffer
	r.start = 0
}

// spareBuffers holds buffers by the bit length of their size, which is a power of two up to wideBuffer.
var spareBuffers [23]sync.Pool

// swapTo is moveTo for a buffer that other connections may have had, and may have later.
func (r *reader) swapTo(size int) {
	old := r.buffer
	spare, found := spareBuffers[bits.Len(uint(size))].Get().(*[]byte)
	if found {
		r.moveTo(*spare)
	} else {
		r.moveTo(make([]byte, size))
	}
	spareBuffers[bits.Len(uint(len(old)))].Put(&old)
}

// rest gives up a large buffer if the next read is likely to wait, so that a member's memory grows
// with the connections that are sending, not with all that ever have.
func (r *reader) rest() {
	size := len(r.buffer)
	likelyToWait := r.unread() == 0 && !r.saturated
	grown := firstBuffer < size && size <= r.largest()
	if likelyToWait && grown {
		r.rested = min(size, fullBuffer)
		r.narrow()
		r.swapTo(firstBuffer)
	}
}
