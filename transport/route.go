package transport

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// redialPauses has the waits before a dial that gets no answer is joined by another.
var redialPauses = []time.Duration{200 * time.Millisecond, 300 * time.Millisecond}

// maxOrphans is how many dials to one address may outlive their requests. Some must, or a path that is slower than its
// callers' patience would never get a connection. Without a bound, a member that hangs would get hundreds.
const maxOrphans = 8

// requestKey leads from a pooled dial to the context of its request, whose end net/http hides from it.
type requestKey struct{}

// route is all that a Dialer has open to one address.
type route struct {
	dialer    *Dialer
	address   string
	pool      *http.Transport
	roundTrip RoundTrip
	pulses    atomic.Bool  // the latest answer came from a member that sends them
	orphans   atomic.Int32 // dials whose requests have ended
	// lastHandshake is how long the latest TLS handshake took that succeeded.
	lastHandshake atomic.Int64

	mu        sync.Mutex
	streams   map[*Conn]time.Time // with the time at which each was opened
	doubts    map[*doubt]struct{}
	stopProbe context.CancelFunc // set while there are doubts
	counted   []streamCount      // likewise; never changed in place
	countedAt time.Time
	deaths    Tally
}

func (d *Dialer) routeTo(address string) *route {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.routes[address]; r != nil {
		return r
	}
	r := &route{dialer: d, address: address, streams: map[*Conn]time.Time{}, doubts: map[*doubt]struct{}{}}
	r.pool = &http.Transport{
		DialContext:            r.dialPooled,
		DialTLSContext:         r.dialPooled,
		DisableCompression:     true,
		MaxIdleConnsPerHost:    max(8, d.KeepIdle),
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: maxHandshake,
	}
	if d.routes == nil {
		d.routes = map[string]*route{}
	}
	d.routes[address] = r
	return r
}

// dial makes a bare connection.
func (r *route) dial(ctx context.Context) (net.Conn, error) {
	return hedgeDial(ctx, redialPauses, r.dialOnce)
}

// dialPooled makes a connection for requests, with TLS where that is due. The handshake is hedged too, since
// a load balancer takes the connection even for a member that hangs.
func (r *route) dialPooled(ctx context.Context, _, _ string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request, _ := ctx.Value(requestKey{}).(context.Context) // which send has put there
	stopWatching := context.AfterFunc(request, func() {
		if r.orphans.Add(1) > maxOrphans {
			cancel()
		}
	})
	defer func() {
		if wasOrphan := !stopWatching(); wasOrphan {
			r.orphans.Add(-1)
		}
	}()
	pauses := r.handshakePauses()
	if r.orphans.Load() >= maxOrphans {
		pauses = nil // it hangs or is swamped, and more handshakes would help with neither
	}
	return hedgeDial(ctx, pauses, r.dialPooledOnce)
}

// handshakePauses allows for how long the last handshake took. If both ends are short of CPU, each would otherwise be
// joined by two more.
func (r *route) handshakePauses() []time.Duration {
	pauses := slices.Clone(redialPauses)
	pauses[0] += 2 * time.Duration(r.lastHandshake.Load())
	return pauses
}

func hedgeDial(
	ctx context.Context, pauses []time.Duration, dial func(context.Context) (net.Conn, error),
) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return Hedge[net.Conn]{
		Pauses: pauses,
		Try:    func(int) (net.Conn, error) { return dial(ctx) },
		Spare:  func(conn net.Conn) { _ = belowTLS(conn).Close() },
		Go:     func(try func()) { go try() },
	}.Run()
}

func (r *route) dialOnce(ctx context.Context) (net.Conn, error) {
	if r.dialer.Dial != nil {
		return r.dialer.Dial(ctx, r.address)
	}
	return OS().Dial(ctx, r.address)
}

func (r *route) dialPooledOnce(ctx context.Context) (net.Conn, error) {
	bare, err := r.dialOnce(ctx)
	if err != nil || InProcess(bare) || strings.HasPrefix(r.address, unixPrefix) {
		return bare, err // nothing lies between the ends of these that could forget them
	}
	// A load balancer may deal even a new connection to a member that hangs, so it is watched from the start.
	socket := &pooledSocket{Conn: bare}
	socket.heard.Store(new(time.Now()))
	socket.pulses.Store(r.pulses.Load())
	if r.dialer.TLS == nil {
		return socket, nil
	}
	began := time.Now()
	secured, err := r.dialer.secure(ctx, socket, r.address)
	if err == nil {
		r.lastHandshake.Store(int64(time.Since(began)))
	}
	return secured, err
}

func (r *route) addStream(conn *Conn) {
	conn.route = r
	r.mu.Lock()
	defer r.mu.Unlock()
	r.streams[conn] = time.Now()
}

// removeStream is for a stream that is being closed. The route is nil if the other end dialled it.
func (r *route) removeStream(conn *Conn) {
	if r == nil {
		return
	}
	r.mu.Lock()
	delete(r.streams, conn)
	r.mu.Unlock()
	r.withdraw(conn.doubt.Load())
}
