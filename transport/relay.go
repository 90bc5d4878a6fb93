package transport

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// relayHeader lets a member pass a request on to the member that it is meant for, rather than refuse it.
const relayHeader = "Tapedeck-Relay"

// MayRelay reports whether a request comes from a Dialer that has Relay set.
func MayRelay(h http.Header) bool { return h.Get(relayHeader) != "" }

// Splice copies bytes both ways between a caller and a callee until either hangs up, and closes both.
// The callee's last frame still reaches the caller.
func Splice(caller, callee *Conn) {
	near, far := caller.Raw(), callee.Raw()
	var answering sync.WaitGroup
	answering.Go(func() {
		_, _ = io.Copy(near, far)
		// This ends the other copy, whichever end it is waiting for.
		_ = callee.Close()
		_ = near.SetReadDeadline(time.Now())
	})
	_, _ = io.Copy(far, near)
	_ = callee.Close()
	caller.Finish()
	answering.Wait()
}
