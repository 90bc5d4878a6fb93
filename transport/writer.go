package transport

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	maxBacklog     = 128 << 20
	chunksPerWrite = 16
	smallParts     = 4 << 10 // so much is copied next to a header, so that a small frame is one write on any stream
)

// Post sends a frame made of parts and never blocks. On an idle connection it encrypts and writes
// from the calling goroutine; what the socket does not take at once is copied to a queue. The parts
// may be reused on return. Callers bound the queue with Backlog; past 128 MiB the connection fails.
func (c *Conn) Post(t FrameType, parts ...[]byte) error {
	h, err := newHeader(t, totalLength(parts))
	if err != nil {
		return err
	}
	err = c.out.post(&h, parts)
	if errors.Is(err, fault.Limit) {
		c.out.abort(err)
	}
	return err
}

// Backlog is the number of bytes that Post has queued and that are not yet written.
func (c *Conn) Backlog() int { return int(c.out.backlog.Load()) }

// Send writes a frame made of parts, after all that was posted before, and blocks until the socket
// has taken it. Large parts are not copied.
func (c *Conn) Send(t FrameType, parts ...[]byte) error {
	h, err := newHeader(t, totalLength(parts))
	if err != nil {
		return err
	}
	return c.out.inTurn(func() error { return c.out.writeFrame(h, parts) })
}

// writer gives one goroutine at a time the turn to make blocking writes: a sender, or the drainer, which
// runs only while the queue is not empty. No blocking write is made under mu, and no other lock of this
// module is taken under it.
//
// A failed write leaves the socket open, since the peer's last frame may say why it hung up.
type writer struct {
	stream  net.Conn
	socket  io.Closer
	raw     syscall.RawConn // nil unless the stream is a bare socket
	secure  *secureStream   // the stream, if it is one
	backlog atomic.Int64
	drainer func() // w.drain, bound once so that starting it allocates nothing

	mu   sync.Mutex // guards the fields down to err
	idle sync.Cond  // busy became false
	busy bool       // a goroutine has the turn
	// Senders line up by ticket. They do not wait on a mutex, which would stop the clock of
	// testing/synctest while the one in front waits for the peer.
	issued, served uint64 // served <= issued
	queue          queue
	err            error // the first failure; the queue stays empty after it

	// Owned by whoever has the turn.
	staged    []byte
	vector    [][]byte
	unwritten net.Buffers
}

func (w *writer) init(stream net.Conn, socket io.Closer) {
	w.stream = stream
	w.socket = socket
	w.drainer = w.drain
	w.idle.L = &w.mu
	w.raw = bareSocket(stream)
	w.secure, _ = stream.(*secureStream)
}

// post writes what it can of a frame without blocking, and queues the rest. It takes mu.
func (w *writer) post(h *header, parts [][]byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	written := 0
	if !w.busy && w.queue.empty() {
		written = w.writeAtOnce(h, parts)
	}
	left := headerSize + h.length() - int64(written)
	if left == 0 && w.queue.empty() {
		return nil
	}
	if w.backlog.Load()+left > maxBacklog {
		w.fail(fault.New(fault.Limit, "the peer is not reading: over %d MiB wait for it", maxBacklog>>20))
		return w.err
	}
	w.backlog.Add(left)
	skip := w.queue.add(h[:], written)
	for _, part := range parts {
		skip = w.queue.add(part, skip)
	}
	w.startDrainer()
	return nil
}

// writeAtOnce returns how many bytes of a frame it has dealt with. It needs mu, and an idle connection.
func (w *writer) writeAtOnce(h *header, parts [][]byte) int {
	if w.secure == nil {
		return tryWrite(w.stream, h[:], parts)
	}
	taken, queued := w.secure.tryWrite(h, parts, &w.queue)
	w.backlog.Add(int64(queued))
	return taken
}

// senderWaits reports whether a sender wants the turn, and so will write the queue first. It needs mu.
func (w *writer) senderWaits() bool { return w.served < w.issued }

// startDrainer has the queue written, unless somebody is about to write it anyway. It needs mu.
func (w *writer) startDrainer() {
	if !w.busy && !w.senderWaits() && !w.queue.empty() {
		w.busy = true
		go w.drainer()
	}
}

// drain writes the queue until it is empty or a sender waits. It is started with the turn, and takes mu
// between writes.
func (w *writer) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.senderWaits() && !w.queue.empty() {
		posted := w.queue.take()
		w.mu.Unlock()
		err := w.writeChunks(posted)
		w.mu.Lock()
		w.fail(err)
	}
	w.busy = false
	w.idle.Broadcast()
}

// inTurn writes what was posted so far, then calls write with the stream to itself. It takes mu, but
// not over the writes or while it waits for the turn.
func (w *writer) inTurn(write func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	ticket := w.issued
	w.issued++
	for w.busy || w.served != ticket {
		w.idle.Wait()
	}
	w.served++
	if w.err != nil {
		w.idle.Broadcast() // the next sender must fail too
		return w.err
	}
	w.busy = true
	posted := w.queue.take()
	w.mu.Unlock()

	err := w.writeChunks(posted)
	if err == nil {
		err = write()
	}

	w.mu.Lock()
	w.fail(err)
	w.busy = false
	w.idle.Broadcast()
	w.startDrainer()
	return err
}

// flushAndSeal writes the queue and refuses all later frames. It takes mu.
func (w *writer) flushAndSeal() error {
	return w.inTurn(func() error {
		w.mu.Lock()
		posted := w.queue.take()
		w.fail(net.ErrClosed)
		w.mu.Unlock()
		return w.writeChunks(posted)
	})
}

// fail keeps the first error and drops the queue. It needs mu.
func (w *writer) fail(err error) {
	if err == nil || w.err != nil {
		return
	}
	w.err = err
	w.discard(w.queue.take())
}

// discard drops chunks that were taken from the queue. It may be called with or without mu.
func (w *writer) discard(first *chunk) {
	for c := first; c != nil; c = c.next {
		w.backlog.Add(-int64(c.used))
	}
	recycle(first, nil)
}

// abort fails the connection and closes its socket, which ends any blocked write. It takes mu.
func (w *writer) abort(err error) {
	w.mu.Lock()
	w.fail(err)
	w.mu.Unlock()
	_ = w.socket.Close()
}

// waitIdle returns once nobody has the turn. It takes mu, but not while it waits.
func (w *writer) waitIdle() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.busy {
		w.idle.Wait()
	}
}

// writeChunks writes and recycles chunks that were taken from the queue. It needs the turn, and not mu.
func (w *writer) writeChunks(first *chunk) error {
	for first != nil {
		stop := first
		size := 0
		for ; stop != nil && stop.encrypted == first.encrypted && len(w.vector) < chunksPerWrite; stop = stop.next {
			w.vector = append(w.vector, stop.data[:stop.used])
			size += stop.used
		}
		if err := w.writeVector(first.encrypted); err != nil {
			w.discard(first)
			return err
		}
		w.backlog.Add(-int64(size))
		recycle(first, stop)
		first = stop
	}
	return nil
}

// writeFrame needs the turn, and not mu.
func (w *writer) writeFrame(h header, parts [][]byte) error {
	w.staged = append(w.staged[:0], h[:]...)
	for len(parts) > 0 && len(w.staged)+len(parts[0]) <= smallParts {
		w.staged = append(w.staged, parts[0]...)
		parts = parts[1:]
	}
	w.vector = append(w.vector, w.staged)
	w.vector = append(w.vector, parts...)
	return w.writeVector(false)
}

// writeVector writes and empties w.vector. It needs the turn, and not mu.
func (w *writer) writeVector(encrypted bool) (err error) {
	w.unwritten = w.vector
	switch {
	case w.secure == nil:
		_, err = w.unwritten.WriteTo(w.stream)
	case encrypted:
		_, err = w.unwritten.WriteTo(w.secure.below.Conn)
	default:
		_, err = w.secure.writeAll(outgoing{rest: w.vector})
	}
	clear(w.vector)
	w.vector = w.vector[:0]
	return err
}
