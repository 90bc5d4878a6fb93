package httpapi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/tapedeck/tapedeck/transport"
)

// ListenUnix replaces a socket that a killed member has left, and nothing else. Whoever can open the
// socket is an admin, so only the member's user and group may.
func ListenUnix(path string) (net.Listener, error) {
	if abandoned(path) {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	socket, err := net.Listen("unix", path)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another path with --socket", err)
	}
	if err := os.Chmod(path, 0o660); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// abandoned reports whether a path is a socket on which nobody listens.
func abandoned(path string) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	}
	// A busy owner, or another user's socket, gives other errors.
	return errors.Is(err, syscall.ECONNREFUSED)
}

// pairListener accepts the connections that a member makes to itself.
type pairListener struct {
	address  string
	incoming chan net.Conn
	closed   chan struct{}
	closing  sync.Once
}

func newPairListener(address string) *pairListener {
	return &pairListener{address: address, incoming: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pairListener) dial(ctx context.Context, _ string) (net.Conn, error) {
	caller, callee, err := transport.Pair(l.address)
	if err != nil {
		return nil, err
	}
	select {
	case l.incoming <- callee:
		return caller, nil
	case <-l.closed:
		err = syscall.ECONNREFUSED
	case <-ctx.Done():
		err = ctx.Err()
	}
	_ = caller.Close()
	_ = callee.Close()
	return nil, err
}

func (l *pairListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.incoming:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pairListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *pairListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: l.address} }
