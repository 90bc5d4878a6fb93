package httpapi

import (
	"context"
	stdlog "log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/transport"
)

// tlsReuse is how long a TLS connection takes further requests. A busy caller would otherwise go on
// showing the certificate that it has since renewed, until that was refused.
const tlsReuse = time.Minute

// connection is what the requests on one socket have in common.
type connection struct {
	accepted  time.Time
	inProcess bool
	// checkOwnUser is access.CheckOwnUser for the socket, worked out when it is first needed.
	checkOwnUser func() error
}

type connectionKey struct{}

func connectionOf(r *http.Request) connection {
	found, _ := r.Context().Value(connectionKey{}).(connection)
	return found
}

// newServer puts the timeouts and limits around a handler.
func (d *Door) newServer(next http.Handler) *http.Server {
	complaints := serverLog{all: d.Log, sampled: d.Log.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute})}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !d.handlers.enter() {
				panic(http.ErrAbortHandler)
			}
			defer d.handlers.leave()
			if r.TLS != nil && time.Since(connectionOf(r).accepted) > tlsReuse {
				w.Header().Set("Connection", "close")
			}
			next.ServeHTTP(w, r)
		}),
		BaseContext: func(net.Listener) context.Context { return d.Self.Life.Context() },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, connection{
				accepted:     time.Now(),
				inProcess:    transport.InProcess(conn),
				checkOwnUser: sync.OnceValue(func() error { return d.checkOwnUser(conn) }),
			})
		},
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    16 << 10,
		ErrorLog:          stdlog.New(complaints, "", 0),
	}
	admission.Limit(server, d.Limits, d.Descriptors)
	server.Handler = transport.Pulse(server.Handler)
	return server
}

// checkOwnUser needs a socket of its own to ask the kernel, so it frees a descriptor if it must.
func (d *Door) checkOwnUser(conn net.Conn) error {
	return d.Descriptors.Retry(func() error { return access.CheckOwnUser(conn) })
}

// handlerCount waits for running handlers, which net/http does not do for upgraded connections.
type handlerCount struct {
	mu      sync.Mutex // guards closed, so that nothing enters once the wait has begun
	closed  bool
	running sync.WaitGroup
}

func (h *handlerCount) enter() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closed {
		h.running.Add(1)
	}
	return !h.closed
}

func (h *handlerCount) leave() { h.running.Done() }

func (h *handlerCount) closeAndWait() {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.running.Wait()
}

// serverLog takes net/http's complaints. Anyone can cause a failed handshake, so few are logged.
type serverLog struct{ all, sampled zerolog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	hungUp := strings.HasSuffix(text, "EOF") || strings.HasSuffix(text, "reset by peer") ||
		strings.HasSuffix(text, net.ErrClosed.Error())
	switch {
	case !strings.Contains(text, "TLS handshake error"):
		l.all.Warn().Msg(text)
	case hungUp: // a port check, or a caller that had its answer from another member
	default:
		l.sampled.Warn().Msgf("%.300s", text)
	}
	return len(line), nil
}
