package httpapi

import (
	"net/http"
	"sync"
	"time"
)

// idleSignEvery is well within the half minute or minute after which proxies commonly cut a silent connection.
const idleSignEvery = 15 * time.Second

// responseBody is the body of a replay. It knows whether it is too late for an error status.
type responseBody struct {
	writer http.ResponseWriter

	mu      sync.Mutex // keeps a sign of life out of a write; it is held while the caller's socket is full
	begun   bool
	midLine bool // the last write ended inside a message
	wrote   bool // since showLife last looked
}

func (b *responseBody) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.begun = true
	if len(data) > 0 {
		b.wrote = true
		b.midLine = data[len(data)-1] != '\n'
	}
	return b.writer.Write(data)
}

func (b *responseBody) flush() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.begun = true
	return http.NewResponseController(b.writer).Flush()
}

// showLife sends a space now and then while no JSON is being written. JSON allows that in front of the next
// object, whereas a blank line would fail a reader that parses each line. The body must have begun.
func (b *responseBody) showLife() (stop func()) {
	done := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		// Looking twice as often keeps the first sign after a message from coming late.
		ticker := time.NewTicker(idleSignEvery / 2)
		defer ticker.Stop()
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				b.signIfIdle()
			}
		}
	})
	return func() {
		close(done)
		showing.Wait()
	}
}

func (b *responseBody) signIfIdle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	idle := !b.wrote && !b.midLine
	b.wrote = idle
	if idle {
		// If the caller has gone, the request's context ends the replay.
		_, _ = b.writer.Write([]byte{' '})
		_ = http.NewResponseController(b.writer).Flush()
	}
}
