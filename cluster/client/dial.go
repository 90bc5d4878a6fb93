package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// pacing is how many connections an exchange may try, and how long each is alone before the next joins it.
type pacing struct {
	connections int
	headStart   time.Duration
}

var (
	// eager gets past a round-robin balancer that still deals to a minority of seven members.
	eager = pacing{connections: 4, headStart: headStart}
	// secondLook is for a kept connection to a member's own address. It may be dead, and one fresh one settles that.
	secondLook = pacing{connections: 2, headStart: headStart}
	// sparing is for a fresh connection to a member's own address. If that hangs, the member is most likely
	// busy, and more connections from each of many publishers would only make it busier.
	sparing = pacing{connections: 2, headStart: 3 * headStart}
)

// persist makes an exchange that is safe to make twice, and makes it again on another connection if it hangs.
// A connection may be dead, and behind a load balancer each leads to another member. For that reason a
// connection that breaks is replaced too, unless the address is a member's own.
func persist[T any](
	ctx context.Context, d *directory, address string, pace pacing,
	exchange func(context.Context) (T, error), discard func(T),
) (T, error) {
	f := race[T]{
		tries:     pace.connections,
		headStart: pace.headStart,
		try:       func(ctx context.Context, _ int) (T, error) { return exchange(ctx) },
		discard:   discard,
		decisive: func(number int, err error) bool {
			if errors.Is(err, ErrLimit) {
				return number == 0 // a later try may have found the last place taken by the first
			}
			return isRefusal(err) || untrusted(err) || errors.Is(err, syscall.ECONNREFUSED) || d.isAdvertised(address)
		},
	}.run(ctx)
	return f.answer, f.err
}

// greet asks whoever is at an address what it knows. That member may wait a moment for a leader later than after.
func (d *directory) greet(ctx context.Context, to transport.Target, after *raftstate.Term) (api.Hello, error) {
	path := api.HelloPath
	if after != nil {
		path = fmt.Sprintf("%s?after=%d", path, *after)
	}
	ctx, cancel := context.WithTimeout(ctx, roundLimit)
	defer cancel()
	ask := func(ctx context.Context) (api.Hello, error) {
		return transport.Call[api.Hello](ctx, d.dialer, to, http.MethodGet, path, api.None{})
	}
	began := time.Now()
	defer func() { d.noteLateness(to.Address, time.Since(began) > silence) }()
	if d.isUnpromising(to.Address) || d.isBusy(to.Address) {
		return ask(ctx)
	}
	var reused atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) { reused.Store(got.Reused) },
	})
	pace := eager
	if d.isAdvertised(to.Address) {
		pace = secondLook
	}
	return persist(ctx, d, to.Address, pace, func(ctx context.Context) (api.Hello, error) {
		if reused.Swap(false) {
			// A kept connection has let the last try down. Whatever killed it has likely killed the others to that
			// address. Those to other addresses have their own greetings, and new ones would burden members that are well.
			d.dialer.CloseIdleTo(to.Address)
		}
		return ask(ctx)
	}, nil)
}

func (d *directory) noteLateness(address string, wasLate bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if wasLate {
		d.late[address] = true
	} else {
		delete(d.late, address)
	}
}

// isBusy reports whether a member's last greeting came late from its own address, or never. The next is then not taken
// for a sign of dead connections, since the handshakes for new ones would keep the member busy for good.
func (d *directory) isBusy(address string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.late[address] && d.here.routes.advertises(address)
}

// greetAgain asks a member that has just answered. If it is slow now it is busy, and more connections would not help.
func (d *directory) greetAgain(ctx context.Context, member transport.Target) (api.Hello, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*roundLimit)
	defer cancel()
	return transport.Call[api.Hello](ctx, d.dialer, member, http.MethodGet, api.HelloPath, api.None{})
}

// stream is a connection, and the answer to its first frame.
type stream[Answer wire.Document] struct {
	conn   *transport.Conn
	opened Answer
}

func (s stream[Answer]) close() { _ = s.conn.Close() }

// openStream opens a stream to a member. ctx bounds only that.
func openStream[Answer, Request wire.Document](
	ctx context.Context, d *directory, to transport.Target, path string, request Request,
) (stream[Answer], error) {
	const limit = 5 * time.Second // after which the caller starts afresh
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	pace := eager
	if d.isAdvertised(to.Address) {
		pace = sparing
	}
	return persist(ctx, d, to.Address, pace, func(ctx context.Context) (s stream[Answer], err error) {
		s.conn, s.opened, err = wire.Dial[Answer](ctx, d.dialer, to, path, request)
		return s, err
	}, stream[Answer].close)
}
