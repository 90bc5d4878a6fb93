// Package admission bounds what clients can take of a member: sockets, goroutines and the memory
// for what they send. No host gets all of anything, and other members are never counted.
//
// Every socket is in one of two places. While a handler runs for it, it has a seat, and seats are
// refused once they run out. At any other time it is in the lobby, which makes room by closing the
// socket that has waited longest. Both shrink to fit the limit on open files: see Descriptors.
package admission

import (
	"context"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	minLobby = 256
	// seatWait is how long a request waits for a seat before it is refused. A client that has just
	// hung up may still have one, until its handler returns.
	seatWait      = 50 * time.Millisecond
	answerTimeout = time.Minute
)

// Limits are a member's settings of the same names.
type Limits struct {
	MaxConnections, MaxHostConnections int
	MaxReceiveMemory                   int64
}

type door struct {
	limits Limits
	next   http.Handler
	lobby  *lobby

	descriptors *Descriptors
	// Requests have seats of their own, so that a member full of streams can still be operated.
	streams, requests, memory *pool
	// Uploads over HTTP have a pool of their own. Each passes its messages to a stream, which takes from
	// memory, and keeps its own share meanwhile. With one pool, uploads could take all of it and then
	// wait for ever on their own streams.
	uploads *pool
}

type (
	socketKey struct{}
	budgetKey struct{}
	uploadKey struct{}
)

// Limit puts the limits in front of a server's handler. Call it before the server starts.
func Limit(server *http.Server, limits Limits, descriptors *Descriptors) {
	seats := int64(limits.MaxConnections)
	hostSeats := int64(limits.MaxHostConnections)
	memory := limits.MaxReceiveMemory
	hostMemory := (limits.MaxReceiveMemory + 1) / 2
	d := &door{
		limits: limits, next: server.Handler, descriptors: descriptors,
		lobby:   newLobby(max(limits.MaxConnections, minLobby), descriptors),
		streams: newPool(seats, hostSeats), requests: newPool(seats, hostSeats),
		memory: newPool(memory, hostMemory), uploads: newPool(memory, hostMemory),
	}
	server.Handler, server.ConnState = d, d.lobby.track
	earlier := server.ConnContext
	server.ConnContext = func(ctx context.Context, socket net.Conn) context.Context {
		if earlier != nil {
			ctx = earlier(ctx, socket)
		}
		return context.WithValue(ctx, socketKey{}, socket)
	}
}

func (d *door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	socket := r.Context().Value(socketKey{}).(net.Conn)
	if strings.HasPrefix(r.URL.Path, api.PeerPrefix) {
		defer d.lobby.leave(socket)()
		d.next.ServeHTTP(w, r)
		return
	}
	b := &budget{ctx: r.Context(), pool: d.memory, host: Host(r.RemoteAddr)}
	upload := &budget{ctx: r.Context(), pool: d.uploads, host: b.host}
	vacate, err := d.seat(r, b.host)
	if err != nil {
		refuse(w, err)
		return
	}
	defer vacate()
	giveBack, err := d.descriptors.Take(useOf(r), b.host)
	if err != nil {
		refuse(w, err)
		return
	}
	defer giveBack()
	defer b.release()
	defer upload.release()
	defer d.lobby.leave(socket)()
	answer := impatient{w}
	defer answer.extend() // for what net/http writes last
	ctx := context.WithValue(r.Context(), budgetKey{}, b)
	d.next.ServeHTTP(answer, r.WithContext(context.WithValue(ctx, uploadKey{}, upload)))
}

// refuse does not wait for the request's body.
func refuse(w http.ResponseWriter, err error) {
	w.Header().Set("Connection", "close")
	transport.WriteError(w, err)
}

// Host names who is counted for a request's remote address.
func Host(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return "the Unix socket"
}

func useOf(r *http.Request) rules.Use {
	switch {
	case r.Header.Get("Upgrade") == "":
		return rules.ForRequest
	case r.URL.Path == api.PublishPath:
		return rules.ForPublishing
	}
	return rules.ForReading
}

func (d *door) seat(r *http.Request, host string) (vacate func(), err error) {
	seats, kind := d.requests, "requests"
	if useOf(r) != rules.ForRequest {
		seats, kind = d.streams, "streams"
	}
	vacate, short := seats.take(r.Context(), host, 1, seatWait)
	switch short {
	case ofShare:
		err = fault.New(fault.Limit, "this member is serving %d %s from %s, which is its limit for one host; "+
			"close one or raise max_host_connections",
			d.limits.MaxHostConnections, kind, host)
	case ofTotal:
		err = fault.New(fault.Limit,
			"this member is serving %d %s, which is its limit; close one or raise max_connections",
			d.limits.MaxConnections, kind)
	}
	return vacate, err
}

// impatient gives up on a client that does not read its answer.
type impatient struct{ http.ResponseWriter }

func (w impatient) extend() {
	// a closed socket fails the write anyway
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(answerTimeout))
}

func (w impatient) Write(data []byte) (int, error) {
	w.extend()
	return w.ResponseWriter.Write(data)
}

func (w impatient) Unwrap() http.ResponseWriter { return w.ResponseWriter }
