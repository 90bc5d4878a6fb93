package client

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// loan lets a Publish that is alone read its own acknowledgement. Otherwise the publisher's goroutine would read it
// and then wake the caller, and waking a thread is a good part of a round trip.
//
// Whoever has the connection may read it. It is put up for loan only under the publisher's lock, while nothing is in
// flight, and each batch that begins takes it up. So no acknowledgement is ever left without a reader.
type loan struct {
	available chan *transport.Conn
	// returned gives the connection back to the goroutine, with what was read from it and not handled, if anything.
	returned chan *frameRead
}

// frameRead is the result of one read.
type frameRead struct {
	kind    transport.FrameType
	payload []byte
	err     error
}

func readFrame(conn *transport.Conn) frameRead {
	kind, payload, err := wire.Read(conn)
	return frameRead{kind: kind, payload: payload, err: err}
}

func newLoan() loan {
	return loan{available: make(chan *transport.Conn, 1), returned: make(chan *frameRead, 1)}
}

// take returns nil unless the connection is up for loan. The caller holds the publisher's lock.
func (l loan) take() *transport.Conn {
	select {
	case conn := <-l.available:
		return conn
	default:
		return nil
	}
}

// recall has the goroutine read again, if the connection is up for loan. The caller holds the publisher's lock.
func (l loan) recall() {
	if l.take() != nil {
		l.returned <- nil
	}
}

// awaitReturn is for the goroutine. It takes the connection back after a while in any case, to look after it.
func (l loan) awaitReturn(ctx context.Context) *frameRead {
	select {
	case unhandled := <-l.returned:
		return unhandled
	case <-time.After(silence / 2):
	case <-ctx.Done():
	}
	select {
	case unhandled := <-l.returned:
		return unhandled
	case <-l.available:
		return nil
	}
}

// lend puts the connection up for loan if the next message is likely to be alone too, and reports whether it did.
func (p *Publisher) lend(conn *transport.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := len(p.queue) == 0 && p.building == nil
	onlyFromGoroutine := p.onAck != nil
	if !idle || !p.lastWaited || onlyFromGoroutine {
		return false
	}
	p.loan.available <- conn
	return true
}

// nextFrame is the goroutine's read. After an acknowledgement, callers may take in any number of later ones first.
func (p *Publisher) nextFrame(ctx context.Context, conn *transport.Conn, afterAck bool) frameRead {
	if afterAck && p.lend(conn) {
		if unhandled := p.loan.awaitReturn(ctx); unhandled != nil {
			return *unhandled
		}
	}
	return readFrame(conn)
}

// readOwnAck reads one frame from a borrowed connection. All but an acknowledgement is left to the goroutine.
func (p *Publisher) readOwnAck(ctx context.Context, conn *transport.Conn) {
	if ctx.Done() != nil {
		longAgo := time.Unix(1, 0)
		disarm := context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(longAgo) })
		defer disarm()
	}
	frame := readFrame(conn)
	switch {
	case errors.Is(frame.err, os.ErrDeadlineExceeded):
		p.loan.returned <- nil // the goroutine's own read meets the deadline too
	case frame.err != nil || frame.kind != wire.Acked:
		p.loan.returned <- new(frame)
	default:
		if err := p.acknowledge(frame.payload); err != nil {
			p.loan.returned <- &frameRead{err: err}
		} else if !p.lend(conn) {
			p.loan.returned <- nil
		}
	}
}
