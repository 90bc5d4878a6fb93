package admission

import (
	"context"
	"net/http"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	// memoryWait is less than a publisher waits before it dials again.
	memoryWait = 3 * time.Second
	// A request body up to smallBody is no more than its connection's buffers, and is not counted.
	smallBody = 16 << 10
)

// budget is one request's part of the memory for what clients send.
type budget struct {
	ctx      context.Context
	pool     *pool
	host     string
	giveBack func()
}

// MeterFrames counts the large frames of a client's stream, until the handler of its request returns.
func MeterFrames(conn *transport.Conn, r *http.Request) {
	if b, client := r.Context().Value(budgetKey{}).(*budget); client {
		conn.SetBudget(b.hold)
	}
}

// MeterBody counts the body of a client's request, for a handler that reads up to limit bytes whole.
func MeterBody(limit int64, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size := r.ContentLength
		if size < 0 {
			size = limit
		}
		if b, client := r.Context().Value(budgetKey{}).(*budget); client && size > smallBody && size <= limit {
			if err := b.hold(size); err != nil {
				refuse(w, err)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// HoldUpload replaces what a client's publish over HTTP holds, until the handler of its request returns.
func HoldUpload(r *http.Request, bytes int64) error {
	if b, client := r.Context().Value(uploadKey{}).(*budget); client {
		return b.hold(bytes)
	}
	return nil
}

// hold replaces what is held. Taking all of it at once means that no holder ever waits for another.
func (b *budget) hold(bytes int64) error {
	b.release()
	if bytes == 0 {
		return nil
	}
	var short shortage
	// Whatever is larger than a host's share goes through alone.
	b.giveBack, short = b.pool.take(b.ctx, b.host, min(bytes, b.pool.share), memoryWait)
	if short != none {
		return fault.New(fault.Unavailable, "this member has had no room for %d more bytes from %s for %s; "+
			"send them again, or raise max_receive_memory",
			bytes, b.host, memoryWait)
	}
	return nil
}

func (b *budget) release() {
	if b.giveBack != nil {
		b.giveBack()
		b.giveBack = nil
	}
}
