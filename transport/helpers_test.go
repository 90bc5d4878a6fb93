package transport

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var member = Identity{Cluster: "c1", Member: "n1 é.aa"}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

func onEveryNetwork(t *testing.T, test func(t *testing.T, network string)) {
	for _, network := range []string{"tcp", "unix", "tls"} {
		t.Run(network, func(t *testing.T) { test(t, network) })
	}
}

func serve(tb testing.TB, network string, handler http.Handler) (*Dialer, Target) {
	tb.Helper()
	server := httptest.NewUnstartedServer(handler)
	dialer, to := &Dialer{}, Target{Address: server.Listener.Addr().String()}
	if network == "unix" {
		dir, err := os.MkdirTemp("", "td") // a test's own directory can be too long for a socket
		must(tb, err)
		tb.Cleanup(func() { _ = os.RemoveAll(dir) })
		must(tb, server.Listener.Close())
		path := filepath.Join(dir, "Socket")
		server.Listener, err = net.Listen("unix", path)
		must(tb, err)
		to.Address = "unix:" + path
	}
	if network == "tls" {
		server.Listener = underlayListener{server.Listener}
		server.StartTLS()
		dialer.TLS = &tls.Config{RootCAs: server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	} else {
		server.Start()
	}
	tb.Cleanup(server.Close)
	tb.Cleanup(dialer.CloseIdle)
	return dialer, to
}

func guarded(next http.Handler) http.Handler { return Guard(func() Identity { return member }, next) }

func upgrading(accepted chan<- *Conn) http.Handler {
	return guarded(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := Upgrade(w, r); err == nil {
			accepted <- conn
		}
	}))
}

func pair(tb testing.TB, network string) (near, far *Conn) {
	tb.Helper()
	accepted := make(chan *Conn, 1)
	dialer, to := serve(tb, network, upgrading(accepted))
	to.Identity = member
	near, err := dialer.Open(tb.Context(), to, "/frames")
	must(tb, err)
	far = <-accepted
	tb.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func fileWith(tb testing.TB, content []byte) *os.File {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "data")
	must(tb, os.WriteFile(path, content, 0o600))
	f, err := os.Open(path)
	must(tb, err)
	tb.Cleanup(func() { _ = f.Close() })
	return f
}
