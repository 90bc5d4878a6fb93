package transport

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallsThatGiveUpLeaveFewDialsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hanging, begun atomic.Int32
		dialer := &Dialer{Dial: func(ctx context.Context, _ string) (net.Conn, error) {
			begun.Add(1)
			hanging.Add(1)
			defer hanging.Add(-1)
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		const calls = 100
		for range calls {
			ctx, cancel := context.WithTimeout(t.Context(), 90*time.Millisecond)
			_, err := Call[struct{}](ctx, dialer, Target{Address: "member.invalid:1"}, http.MethodGet, "/", struct{}{})
			cancel()
			if err == nil {
				t.Fatal("a call without a connection has succeeded")
			}
			synctest.Wait()
		}
		tries := int32(1 + len(redialPauses))
		if left := hanging.Load(); left == 0 || left > maxOrphans*tries || begun.Load() > calls+maxOrphans*tries {
			t.Errorf("%d calls began %d dials, and left %d of them", calls, begun.Load(), left)
		}
		time.Sleep(dialTimeout)
	})
}

func TestADialIsJoinedLaterAfterASlowHandshake(t *testing.T) {
	const slow = 300 * time.Millisecond
	server := httptest.NewUnstartedServer(nil)
	server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		time.Sleep(slow)
		return server.TLS, nil
	}}
	server.StartTLS()
	defer server.Close()
	dialer := &Dialer{TLS: &tls.Config{InsecureSkipVerify: true}}
	r := dialer.routeTo(server.Listener.Addr().String())
	if pauses := r.handshakePauses(); !slices.Equal(pauses, redialPauses) {
		t.Errorf("the first dial has the pauses %v, want %v", pauses, redialPauses)
	}
	conn, err := r.dialPooledOnce(t.Context())
	must(t, err)
	defer conn.Close()
	if pause := r.handshakePauses()[0]; pause < 2*slow {
		t.Errorf("after a handshake of %v, a dial is joined after %v", slow, pause)
	}
}
