package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// firewall makes a Dialer's connections, and can forget those that it has made.
type firewall struct {
	mu    sync.Mutex
	conns []*passage
	shut  bool // it forgets new connections too
}

// passage is a connection through a firewall. Once it is forgotten, bytes vanish in both directions.
type passage struct {
	net.Conn
	forgotten, deaf, closed atomic.Bool
}

func (f *firewall) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := OS().Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	p := &passage{Conn: conn}
	p.forgotten.Store(f.shut)
	f.conns = append(f.conns, p)
	return p, nil
}

func (f *firewall) made() []*passage {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.conns
}

func (f *firewall) forget() []*passage {
	for _, p := range f.made() {
		p.forgotten.Store(true)
	}
	return f.made()
}

func (f *firewall) setShut(shut bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.shut = shut
}

func (p *passage) Read(data []byte) (int, error) {
	for {
		n, err := p.Conn.Read(data)
		if err != nil || !p.forgotten.Load() && !p.deaf.Load() {
			return n, err
		}
	}
}

func (p *passage) Write(data []byte) (int, error) {
	if p.forgotten.Load() {
		return len(data), nil
	}
	return p.Conn.Write(data)
}

func (p *passage) Close() error {
	p.closed.Store(true)
	return p.Conn.Close()
}

// walled is a member behind a firewall. Its route /slow answers when it is released.
type walled struct {
	firewall
	t        *testing.T
	dialer   *Dialer
	to       Target
	arrived  atomic.Int64
	release  chan struct{}
	accepted chan *Conn
}

func newWalled(t *testing.T, network string, outermost func(http.Handler) http.Handler) *walled {
	w := &walled{t: t, release: make(chan struct{}), accepted: make(chan *Conn, 1)}
	mux := http.NewServeMux()
	mux.Handle("/frames", upgrading(w.accepted))
	mux.Handle("/", Handle(1<<10, func(r *http.Request, _ struct{}) (string, error) {
		w.arrived.Add(1)
		if r.URL.Path == "/slow" {
			select {
			case <-w.release:
			case <-r.Context().Done():
			}
		}
		return "done", nil
	}))
	w.dialer, w.to = serve(t, network, outermost(guarded(mux)))
	w.dialer.Dial = w.dial
	return w
}

func (w *walled) post(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	_, err := Call[string](ctx, w.dialer, w.to, http.MethodPost, path, struct{}{})
	return err
}

// postSlow returns once the request has arrived.
func (w *walled) postSlow() <-chan error {
	before := w.arrived.Load()
	ended := make(chan error, 1)
	go func() { ended <- w.post(w.t.Context(), "/slow") }()
	eventually(w.t, "the request has arrived", func() bool { return w.arrived.Load() > before })
	return ended
}

func (w *walled) fillPool(size int) {
	var calls []<-chan error
	for range size {
		calls = append(calls, w.postSlow())
	}
	for range size {
		w.release <- struct{}{}
	}
	for _, ended := range calls {
		must(w.t, <-ended)
	}
}

// open returns a stream's ends, and what ends the reading of the near one.
func (w *walled) open() (near, far *Conn, ended <-chan error) {
	near, err := w.dialer.Open(w.t.Context(), w.to, "/frames")
	must(w.t, err)
	far = <-w.accepted
	w.t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	failure := make(chan error, 1)
	go func() {
		_, err := io.Copy(io.Discard, near.Raw())
		failure <- err
	}()
	return near, far, failure
}

func (w *walled) wantDeaths(want uint64) {
	w.t.Helper()
	if got := w.dialer.Deaths()[w.to.Address].Total; got != want {
		w.t.Errorf("%d deaths were counted, want %d", got, want)
	}
}

func (w *walled) awaitClosed(conns []*passage) {
	w.t.Helper()
	for _, p := range conns {
		eventually(w.t, "every forgotten connection is closed", p.closed.Load)
	}
}

func wantClosed(t *testing.T, readErr error) {
	t.Helper()
	if !errors.Is(readErr, net.ErrClosed) {
		t.Errorf("the stream's reader got %v, and not that it was closed", readErr)
	}
}

func TestOneCallFindsEveryForgottenConnection(t *testing.T) {
	t.Parallel()
	for _, network := range []string{"tcp", "tls"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			w := newWalled(t, network, Pulse)
			_, _, streamEnded := w.open()
			w.fillPool(6)
			forgotten := w.forget()
			must(t, w.post(Repeatable(t.Context()), "/quick"))
			w.awaitClosed(forgotten)
			wantClosed(t, <-streamEnded)
			w.wantDeaths(1)
		})
	}
}

// A load balancer does this when it deals connections to a frozen member: here the call's, and the first probe's.
func TestEvenANewConnectionIsWatched(t *testing.T) {
	t.Parallel()
	for _, network := range []string{"tcp", "tls"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			w := newWalled(t, network, Pulse)
			var dials atomic.Int64
			w.dialer.Dial = func(ctx context.Context, address string) (net.Conn, error) {
				number := dials.Add(1)
				w.setShut(number == 2 || number == 3)
				return w.dial(ctx, address)
			}
			must(t, w.post(t.Context(), "/quick"))
			w.dialer.CloseIdle()
			if err := w.post(t.Context(), "/quick"); err != nil && !errors.Is(err, ErrDead) {
				t.Errorf("got %v, want an answer or ErrDead", err)
			}
		})
	}
}

func TestACallThatMayHaveArrivedIsNotRepeated(t *testing.T) {
	t.Parallel()
	w := newWalled(t, "tcp", Pulse)
	w.fillPool(3)
	for _, p := range w.made() {
		p.deaf.Store(true)
	}
	if err := w.post(t.Context(), "/quick"); !errors.Is(err, ErrDead) {
		t.Fatalf("got %v, want ErrDead", err)
	}
	if arrived := w.arrived.Load() - 3; arrived != 1 {
		t.Errorf("the request arrived %d times", arrived)
	}
	must(t, w.post(t.Context(), "/quick"))
}

// Some HTTP libraries add such a header to every POST, and a member passes it on to the leader.
func TestACallersHeaderDoesNotMakeAChangeRepeatable(t *testing.T) {
	t.Parallel()
	w := newWalled(t, "tcp", Pulse)
	w.fillPool(1)
	w.made()[0].deaf.Store(true)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "/quick", nil)
	must(t, err)
	request.Header = http.Header{"Idempotency-Key": {"1"}, "X-Idempotency-Key": {"1"}}
	answer, err := w.dialer.Do(w.to, request)
	if err == nil {
		_ = answer.Body.Close()
	}
	if arrived := w.arrived.Load() - 1; arrived != 1 || !errors.Is(err, ErrDead) {
		t.Errorf("the request arrived %d times, and ended with %v", arrived, err)
	}
}

func TestALongWaitEndsOnlyIfItsOwnConnectionDies(t *testing.T) {
	t.Parallel()
	w := newWalled(t, "tcp", Pulse)
	doomed := w.postSlow()
	eventually(t, "the call has had a pulse", func() bool {
		return w.dialer.routeTo(w.to.Address).roundTrip.Usual() > 0
	})
	healthy := w.postSlow()
	w.made()[0].forgotten.Store(true)
	if err := <-doomed; !errors.Is(err, ErrDead) {
		t.Errorf("got %v, want ErrDead", err)
	}
	close(w.release)
	must(t, <-healthy)
}

func TestAMemberThatSendsNoPulsesIsWaitedFor(t *testing.T) {
	t.Parallel()
	w := newWalled(t, "tcp", func(next http.Handler) http.Handler { return next })
	w.fillPool(1)
	ended := w.postSlow()
	time.AfterFunc(2*deadAfter, func() { close(w.release) })
	must(t, <-ended)
	w.wantDeaths(0)
}

func TestADoubtedStreamTakesTheOtherDeadOnesWithIt(t *testing.T) {
	t.Parallel()
	w := newWalled(t, "tcp", Pulse)
	w.fillPool(3)
	_, _, otherEnded := w.open()
	doubted, _, doubtedEnded := w.open()
	forgotten := w.forget()
	lastHeard := time.Now()
	_, _, newerEnded := w.open()

	doubted.Doubt(time.Since(lastHeard))
	wantClosed(t, <-doubtedEnded)
	wantClosed(t, <-otherEnded)
	w.awaitClosed(forgotten)
	w.wantDeaths(1)
	if len(newerEnded) > 0 {
		t.Errorf("a stream that was opened afterwards ended too: %v", <-newerEnded)
	}
}

func TestSilenceAloneClosesNoStream(t *testing.T) {
	t.Parallel()
	w := newWalled(t, "tcp", Pulse)
	near, far, ended := w.open()
	w.setShut(true)
	near.Doubt(time.Minute)
	eventually(t, "a probe has failed", func() bool { return len(w.made()) > 1 && w.made()[1].closed.Load() })

	_, err := far.Raw().Write([]byte("still here"))
	must(t, err)
	route := w.dialer.routeTo(w.to.Address)
	eventually(t, "the doubt is settled", func() bool { return len(route.openDoubts()) == 0 })
	w.wantDeaths(0)
	if len(ended) > 0 {
		t.Errorf("the stream ended: %v", <-ended)
	}
}

func TestOnlyADialerGetsPulses(t *testing.T) {
	t.Parallel()
	w := newWalled(t, "tcp", Pulse)
	// The first is what an earlier release forwards, and the second what a proxy for HTTP does.
	for _, headers := range []string{
		dialerHeader + ": 1\r\nConnection: " + pulseToken, dialerHeader + ": " + pulseToken,
	} {
		conn, err := net.Dial("tcp", w.to.Address)
		must(t, err)
		time.AfterFunc(2*firstPulse, func() { w.release <- struct{}{} })
		_, err = io.WriteString(conn, "GET /slow HTTP/1.1\r\nHost: x\r\nConnection: close\r\n"+headers+"\r\n\r\n")
		must(t, err)
		answer, err := io.ReadAll(conn)
		must(t, errors.Join(err, conn.Close()))
		if text := string(answer); !strings.HasPrefix(text, "HTTP/1.1 200") || strings.Contains(text, pulseHeader) {
			t.Errorf("with %q the answer was %q", headers, text)
		}
	}
}

// The caller of a member that passes a request on may get no pulses, as behind a proxy for HTTP. If the copied
// answer promised them, its next long call would be taken for dead.
func TestThePromiseOfPulsesIsNotPassedOn(t *testing.T) {
	t.Parallel()
	w := newWalled(t, "tcp", Pulse)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "/quick", nil)
	must(t, err)
	answer, err := w.dialer.Do(w.to, request)
	must(t, err)
	defer answer.Body.Close()
	if noted := w.dialer.routeTo(w.to.Address).pulses.Load(); !noted || answer.Header.Get(pulseHeader) != "" {
		t.Errorf("the dialer expects pulses: %t; the answer's header is %v", noted, answer.Header)
	}
}

func TestALostDialIsJoinedByAnother(t *testing.T) {
	t.Parallel()
	w := newWalled(t, "tcp", Pulse)
	var dials atomic.Int64
	w.dialer.Dial = func(ctx context.Context, address string) (net.Conn, error) {
		if dials.Add(1) == 1 {
			<-ctx.Done() // and the connection that it makes too late must be closed
			return w.dial(context.WithoutCancel(ctx), address)
		}
		return w.dial(ctx, address)
	}
	must(t, w.post(t.Context(), "/quick"))
	eventually(t, "the late connection is closed", func() bool {
		return len(w.made()) > 1 && w.made()[len(w.made())-1].closed.Load()
	})
}
