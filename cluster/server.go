package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	stdlog "log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
)

// server is the member's one port, and its Unix socket.
type server struct {
	http *http.Server
	// handlers counts those that run. net/http does not wait for upgraded connections.
	handlers sync.WaitGroup
	mu       sync.Mutex
	closed   bool
}

// tlsReuse is how long a TLS connection takes further requests. A busy caller would otherwise go on
// showing the certificate that it has since renewed, until that was refused.
const tlsReuse = time.Minute

type acceptedKey struct{}

var (
	errStopping          = fault.New(fault.Unavailable, "the member is stopping")
	errStoppingUncertain = fault.New(fault.OutcomeUnknown, "the member is stopping")
)

func (m *member) listen() (*server, error) {
	port, err := m.config.Env.network().Listen(m.config.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; free the address or choose another with --listen", err)
	}
	if m.credentials.keys != nil {
		port = tls.NewListener(port, access.ServerConfig(m.credentials.keys))
	} else if bound, ok := port.Addr().(*net.TCPAddr); ok && !bound.IP.IsLoopback() {
		m.log.Warn().Str("listen", m.config.Listen).Msg("insecure: anyone who can reach this port can read and delete every recording")
	}
	listeners := []net.Listener{port}
	m.address = m.config.address()
	if strings.HasSuffix(m.address, ":0") {
		m.address = port.Addr().String()
	}
	m.dialer.From = m.address
	err = checkAddress("advertise", m.address)
	if err == nil && m.config.Socket != "" {
		var socket net.Listener
		socket, err = listenUnix(m.config.Socket)
		listeners = append(listeners, socket)
	}
	if err != nil {
		return nil, errors.Join(err, port.Close())
	}

	s := m.newServer(m.newGate(m.routes()))
	for _, listener := range listeners {
		m.workers.Go(func() {
			if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				m.fail(err)
			}
		})
	}
	return s, nil
}

// newServer puts the timeouts and limits around routes.
func (m *member) newServer(routes http.Handler) *server {
	s := &server{}
	s.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !s.admit() {
				panic(http.ErrAbortHandler)
			}
			defer s.handlers.Done()
			if accepted, _ := r.Context().Value(acceptedKey{}).(time.Time); r.TLS != nil && time.Since(accepted) > tlsReuse {
				w.Header().Set("Connection", "close")
			}
			routes.ServeHTTP(w, r)
		}),
		BaseContext: func(net.Listener) context.Context { return m.ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			ctx = context.WithValue(ctx, ownUserKey{}, sync.OnceValue(func() error { return access.CheckOwnUser(conn) }))
			return context.WithValue(ctx, acceptedKey{}, time.Now())
		},
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    16 << 10,
		ErrorLog:          stdlog.New(serverLog{m.log, m.log.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute})}, "", 0),
	}
	admission.Limit(s.http, admission.Limits{
		MaxConnections: m.config.MaxConnections, MaxHostConnections: m.config.MaxHostConnections, MaxReceiveMemory: m.config.MaxReceiveMemory,
	})
	return s
}

// serverLog takes net/http's complaints. Anyone can cause a failed handshake, so few are logged.
type serverLog struct{ all, sampled zerolog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	switch text := strings.TrimSpace(string(line)); {
	case !strings.Contains(text, "TLS handshake error"):
		l.all.Warn().Msg(text)
	case strings.HasSuffix(text, "EOF") || strings.HasSuffix(text, "reset by peer") || strings.HasSuffix(text, net.ErrClosed.Error()):
		// a port check, or a caller that had its answer from another member
	default:
		l.sampled.Warn().Msgf("%.300s", text)
	}
	return len(line), nil
}

// listenUnix replaces a socket that a killed member left, and nothing else. Whoever can open the
// socket is an admin, so only the member's user and group may.
func listenUnix(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		conn, err := net.Dial("unix", path)
		switch {
		case err == nil:
			_ = conn.Close()
		case errors.Is(err, syscall.ECONNREFUSED): // a busy owner, or another user's, gives other errors
			if err := os.Remove(path); err != nil {
				return nil, err
			}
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

// close returns once no handler is running. The member's context must have ended.
func (s *server) close() {
	_ = s.http.Close()
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.handlers.Wait()
}

func (s *server) admit() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.handlers.Add(1)
	}
	return !s.closed
}
