package aeron

import (
	"context"
	"errors"
	"net/netip"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

const (
	// maxRequestSize has room for the longest request, a replication with four channels of 4 KiB.
	maxRequestSize = 20 << 10
	requestWindow  = 32 << 10
)

// requestStream is what one client sends. It carries any number of sessions, though stock clients open one
// for each.
type requestStream struct {
	image *udp.Image
	// ended is closed once no more requests will be handed to its sessions.
	ended chan struct{}
}

func (r *requestStream) source() netip.AddrPort { return r.image.Source() }

func (r *requestStream) host() netip.Addr { return r.image.Source().Addr() }

func (d *Door) acceptStreams(ctx context.Context, requests *udp.Receiver) {
	defer requests.Close()
	for {
		image, err := requests.Accept(ctx)
		if err != nil {
			return
		}
		stream := &requestStream{image: image, ended: make(chan struct{})}
		release, err := d.streamSeats.take(stream.host())
		if err != nil {
			d.noteRefusal(stream, err)
			image.Refuse(err.Error())
			continue
		}
		d.life.Go(func() {
			defer release()
			d.readRequests(ctx, stream)
		})
	}
}

// readRequests hands each request to its session, until the stream ends or falls silent.
func (d *Door) readRequests(ctx context.Context, stream *requestStream) {
	defer close(stream.ended)
	defer stream.image.Leave()
	stream.image.Start()
	messages := udp.NewMessages(stream.image, maxRequestSize)
	for {
		message, err := messages.Next(ctx)
		switch {
		case errors.Is(err, udp.ErrTooLong):
			d.sockets.Counters.OverLimit.Add(1)
		case err != nil:
			return
		default:
			d.route(ctx, stream, message)
		}
	}
}

func (d *Door) route(ctx context.Context, stream *requestStream, message []byte) {
	decoded, err := control.Decode(message)
	request, isRequest := decoded.(*control.Request)
	if !isRequest {
		d.sockets.Counters.Malformed.Add(1)
		d.reportUnreadable(stream, message, err)
		return
	}
	if request.Template == control.Connect || request.Template == control.OldConnect {
		d.connect(ctx, stream, request)
		return
	}

	s := d.sessions.find(request.Session)
	switch {
	case s == nil: // there is nowhere to send an answer
		d.sockets.Counters.Unwanted.Add(1)
	case s.stream == stream || s.mayBeAskedOn(stream, request):
		s.enqueue(job{request: request, stream: stream})
	default:
		d.sockets.Counters.WrongSource.Add(1)
	}
}

// reportUnreadable spares a newer client its timeout, if the message begins as nearly all requests do.
func (d *Door) reportUnreadable(stream *requestStream, message []byte, cause error) {
	id, correlation := control.Asker(message)
	if s := d.sessions.find(id); s != nil && s.stream == stream && cause != nil {
		s.postFailure(correlation, control.Errorf(control.Generic,
			"%v; this archive speaks version %v of the protocol", cause, control.ProtocolVersion))
	}
}

func (d *Door) noteRefusal(stream *requestStream, cause error) {
	d.refused.Add(1)
	d.refusals.Warn().Stringer("from", stream.source()).Err(cause).Msg("refused an Aeron client")
}
