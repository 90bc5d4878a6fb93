package transport

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// redialPauses has the waits before a dial that gets no answer is joined by another.
var redialPauses = []time.Duration{200 * time.Millisecond, 300 * time.Millisecond}

// route is all that a Dialer has open to one address.
type route struct {
	dialer    *Dialer
	address   string
	pool      *http.Transport
	roundTrip RoundTrip

	mu        sync.Mutex
	streams   map[*Conn]time.Time // with the time at which each was opened
	doubts    map[*doubt]struct{}
	stopProbe context.CancelFunc // set while there are doubts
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
		MaxIdleConnsPerHost:    8,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: maxHandshake,
	}
	if d.routes == nil {
		d.routes = map[string]*route{}
	}
	d.routes[address] = r
	return r
}

func (r *route) dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	dial := r.dialer.Dial
	if dial == nil {
		dial = OS().Dial
	}
	return Hedge[net.Conn]{
		Pauses: redialPauses,
		Try:    func(int) (net.Conn, error) { return dial(ctx, r.address) },
		Spare:  func(socket net.Conn) { _ = socket.Close() },
		Go:     func(try func()) { go try() },
	}.Run()
}

// dialPooled makes a connection for requests, with TLS where that is due.
func (r *route) dialPooled(ctx context.Context, _, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := r.dial(ctx)
	if err != nil || InProcess(socket) || strings.HasPrefix(r.address, unixPrefix) {
		return socket, err // nothing lies between the ends of these that could forget them
	}
	socket = &pooledSocket{Conn: socket}
	if r.dialer.TLS == nil {
		return socket, nil
	}
	return r.dialer.secure(ctx, socket, r.address)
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
