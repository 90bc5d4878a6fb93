package transport

import (
	"context"
	"net"
	"strings"
)

// Network makes a member's connections. A test supplies one that it can cut and delay.
type Network interface {
	// Listen takes connections at HOST:PORT.
	Listen(address string) (net.Listener, error)
	// Dial connects to HOST:PORT or unix:PATH. If the host is up and nothing listens there, the
	// error is syscall.ECONNREFUSED, which members take as proof that a process is dead.
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// OS returns the machine's own network.
func OS() Network { return osNetwork{} }

type osNetwork struct{}

func (osNetwork) Listen(address string) (net.Listener, error) { return net.Listen("tcp", address) }

func (osNetwork) Dial(ctx context.Context, address string) (net.Conn, error) {
	var dialer net.Dialer
	if path, unix := strings.CutPrefix(address, unixPrefix); unix {
		return dialer.DialContext(ctx, "unix", path)
	}
	return dialer.DialContext(ctx, "tcp", address)
}
