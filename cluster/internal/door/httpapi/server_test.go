package httpapi

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

// pipeListener accepts connections in memory, on which a test's clock can run ahead.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error { close(l); return nil }

func (pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

// dialPipe returns a connection to a member's server, and a channel that is closed when the server hangs up.
func dialPipe(t *testing.T) (net.Conn, <-chan struct{}) {
	d := unstartedDoor(t)
	d.Open(Parts{})
	routes := http.NewServeMux()
	routes.HandleFunc("/control", func(w http.ResponseWriter, r *http.Request) {
		answerJSON(d, w, r, func(*http.Request, api.None) (api.None, error) { return api.None{}, nil })
	})
	routes.HandleFunc("/stream", func(w http.ResponseWriter, r *http.Request) {
		_ = stream((*service.Service).Publish)(d, w, r)
	})
	routes.HandleFunc("/upload", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, newUploadBody(w, r, nil))
	})
	s, listener := d.newServer(routes), make(pipeListener)
	go func() { _ = s.Serve(listener) }()
	t.Cleanup(func() { _ = s.Close() })
	ours, theirs := net.Pipe()
	t.Cleanup(func() { _ = ours.Close() })
	dropped, drop := context.WithCancel(context.Background())
	listener <- &watchedConn{theirs, drop}
	return ours, dropped.Done()
}

type watchedConn struct {
	net.Conn
	closed func()
}

func (c watchedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func TestSlowAndSilentClientsAreDroppedOnTime(t *testing.T) {
	const host, post = " HTTP/1.1\r\nHost: localhost\r\n", "Content-Length: 1000\r\n\r\n"
	const upgrade = "Connection: Upgrade\r\nUpgrade: tapedeck/1\r\n\r\n"
	for name, c := range map[string]struct {
		sends    string
		trickles int // further bytes, one every 3 s
		deaf     bool
		want     time.Duration
	}{
		"sends no request":        {want: 10 * time.Second},
		"trickles its headers":    {sends: "GET /control" + host + "Name:", trickles: 100, want: 10 * time.Second},
		"trickles a control body": {sends: "POST /control" + host + post, trickles: 100, want: 10 * time.Second},
		"trickles its first frame": {
			sends:    "GET /stream" + host + upgrade + "\xff\x00\x00\x00\x01\x01\x00\x00",
			trickles: 100, want: 10 * time.Second,
		},
		"is idle between requests": {sends: "GET /control" + host + "\r\n", want: time.Minute},
		"pauses in an upload": {
			sends: "POST /upload" + host + post, trickles: 30, want: 90*time.Second + time.Minute,
		},
		"does not read its answer": {sends: "GET /control" + host + "\r\n", deaf: true, want: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				conn, dropped := dialPipe(t)
				began := time.Now()
				if !c.deaf {
					go func() { _, _ = io.Copy(io.Discard, conn) }()
				}
				go func() {
					_, _ = io.WriteString(conn, c.sends)
					for range c.trickles {
						select {
						case <-time.After(3 * time.Second):
							_, _ = io.WriteString(conn, " ")
						case <-t.Context().Done():
							return
						}
					}
				}()
				select {
				case <-dropped:
				case <-time.After(time.Hour):
				}
				// The server may linger, so that its refusal is read.
				if took := time.Since(began); took < c.want || took > c.want+time.Second {
					t.Errorf("it kept its connection for %s, want %s", took, c.want)
				}
			})
		})
	}
}
