package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	stdlog "log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/transport"
)

// server is the member's one port, and its Unix socket.
type server struct {
	http *http.Server
	// busy is read-locked by each handler. net/http does not wait for upgraded connections.
	busy sync.RWMutex
}

var (
	errStopping          = fault.New(fault.Unavailable, "the member is stopping")
	errStoppingUncertain = fault.New(fault.OutcomeUnknown, "the member is stopping")
)

func (m *member) listen() (*server, error) {
	port, err := net.Listen("tcp", m.config.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; free the address or choose another with --listen", err)
	}
	listeners := []net.Listener{port}
	m.address = cmp.Or(m.config.Advertise, m.config.ownPeer().Address, m.config.Listen)
	if strings.HasSuffix(m.address, ":0") {
		m.address = port.Addr().String()
	}
	err = checkAddress("advertise", m.address)
	if err == nil && m.config.Socket != "" {
		var socket net.Listener
		socket, err = listenUnix(m.config.Socket)
		listeners = append(listeners, socket)
	}
	if err != nil {
		return nil, errors.Join(err, port.Close())
	}

	s := &server{}
	routes := transport.Guard(m.self, m.routes())
	s.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !s.busy.TryRLock() {
				panic(http.ErrAbortHandler)
			}
			defer s.busy.RUnlock()
			routes.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return m.ctx },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    16 << 10,
		ErrorLog:          stdlog.New(m.log.With().Str("level", "warn").Logger(), "", 0),
	}
	for _, listener := range listeners {
		m.workers.Go(func() {
			if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				m.fail(err)
			}
		})
	}
	return s, nil
}

// listenUnix replaces a socket that a killed member left, and nothing else.
func listenUnix(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", path); err == nil {
			_ = conn.Close()
		} else if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	socket, err := net.Listen("unix", path)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another path with --socket", err)
	}
	return socket, nil
}

// close returns once no handler is running. The member's context must have ended.
func (s *server) close() {
	_ = s.http.Close()
	s.busy.Lock()
}
