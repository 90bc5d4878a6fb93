package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync"
	"sync/atomic"
	"time"
)

// pulseSlack is how late a pulse may be, beyond a round trip, before its connection is doubted.
const pulseSlack = 150 * time.Millisecond

// pooledSocket is a connection for requests, below any TLS.
type pooledSocket struct {
	net.Conn
	heard  atomic.Pointer[time.Time] // when bytes last arrived
	pulses atomic.Bool               // the member at the other end has shown that it sends them
}

func (s *pooledSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.heard.Store(new(time.Now()))
	}
	return n, err
}

func belowTLS(conn net.Conn) net.Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return conn
}

type repeatableKey struct{}

// Repeatable returns a context for requests that do no harm if they arrive twice. Like a GET, such a request
// is sent again if its pooled connection turns out to be dead before any answer. No other request ever is.
func Repeatable(ctx context.Context) context.Context {
	return context.WithValue(ctx, repeatableKey{}, true)
}

// send is RoundTrip under a vigil. It modifies the request's header.
func (r *route) send(request *http.Request) (*http.Response, error) {
	ctx := context.WithValue(request.Context(), requestKey{}, request.Context())
	// net/http repeats a request that has either of these, which one that is passed on may have brought along.
	request.Header.Del("Idempotency-Key")
	request.Header.Del("X-Idempotency-Key")
	if ctx.Value(repeatableKey{}) != nil {
		request.Header["Idempotency-Key"] = nil // without a value, it is not sent
	}
	askForPulses(request.Header)
	if !wantsPulses(request.Header) {
		return r.pool.RoundTrip(request.WithContext(ctx))
	}
	v := &vigil{route: r}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: v.begin, Got1xxResponse: v.notePulse})
	response, err := r.pool.RoundTrip(request.WithContext(ctx))
	v.end(response)
	if response != nil {
		response.Header.Del(pulseHeader) // it is about this connection only, and the answer may be passed on
	}
	if v.killed.Load() && errors.Is(err, net.ErrClosed) {
		return nil, ErrDead
	}
	return response, err
}

// vigil watches one request until its answer begins, and doubts its connection when a pulse is overdue.
type vigil struct {
	route  *route
	killed atomic.Bool

	mu     sync.Mutex
	socket *pooledSocket // nil while there is none to watch
	sent   time.Time     // zero once there has been a pulse
	timer  *time.Timer
	round  int // tells the present timer from one that was stopped too late
	doubt  *doubt
}

// begin is called again if net/http repeats the request on another connection.
func (v *vigil) begin(got httptrace.GotConnInfo) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.relax()
	v.socket, _ = belowTLS(got.Conn).(*pooledSocket)
	v.sent = time.Now()
	if v.socket != nil && v.socket.pulses.Load() {
		v.expect(v.sent, firstPulse)
	}
}

func (v *vigil) notePulse(status int, _ textproto.MIMEHeader) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.socket != nil && status == http.StatusProcessing {
		v.socket.pulses.Store(true)
		v.relax()
		v.noteRoundTrip()
		v.expect(time.Now().Add(pulseEvery), 0)
	}
	return nil
}

// end takes nil if the request has failed.
func (v *vigil) end(response *http.Response) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.relax()
	if v.socket != nil && response != nil {
		pulses := response.Header.Get(pulseHeader) != ""
		v.socket.pulses.Store(pulses)
		v.route.pulses.Store(pulses)
		v.noteRoundTrip()
	}
	v.socket = nil
}

// noteRoundTrip needs mu.
func (v *vigil) noteRoundTrip() {
	if !v.sent.IsZero() {
		v.route.roundTrip.Note(time.Since(v.sent))
		v.sent = time.Time{}
	}
}

// expect doubts the connection unless relax is called in time. Its silence counts from since, though the
// member may take a further delay. It needs mu.
func (v *vigil) expect(since time.Time, delay time.Duration) {
	socket, round := v.socket, v.round
	heard := socket.heard.Load()
	d := &doubt{
		since: since, lastHeard: *heard,
		spoke: func() bool { return socket.heard.Load() != heard },
		kill: func() {
			v.killed.Store(true)
			_ = socket.Close()
		},
	}
	v.timer = time.AfterFunc(time.Until(since)+delay+pulseSlack+v.route.roundTrip.Usual(), func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.round == round {
			v.doubt = d
			v.route.mu.Lock()
			defer v.route.mu.Unlock()
			v.route.raise(d)
		}
	})
}

// relax undoes expect. It needs mu.
func (v *vigil) relax() {
	v.round++
	if v.timer != nil {
		v.timer.Stop()
	}
	if v.doubt != nil {
		v.route.withdraw(v.doubt)
		v.doubt = nil
	}
}
