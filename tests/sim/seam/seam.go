// Package seam is what the simulation's build of the product calls. It shows what TLS hides on the wire, and stands in
// for a socket pair, since simulated time stops while a goroutine waits for the kernel.
package seam

import (
	"context"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
)

// Listener, if set, hears of each request as it is made: from which member's address, and for which path.
var Listener atomic.Pointer[func(from, path string)]

// Request tells the Listener.
func Request(from, path string) {
	if listen := Listener.Load(); listen != nil {
		(*listen)(from, path)
	}
}

// ForStream returns the context in which to dial a stream, so that its flows have the path as their purpose.
func ForStream(ctx context.Context, path string) context.Context {
	return memnet.WithPurpose(ctx, path)
}

// UnixConn is an end of a Pair. The product has a field of that name.
type UnixConn = memnet.Conn

// Pair connects a member with itself.
func Pair() (caller, callee UnixConn) { return memnet.Pair() }
