package aeron

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
)

const (
	defaultMTU = 1408
	// responseQueue is how many bytes of answers may wait for a client to make room.
	responseQueue = 64 << 10
	// patience is how long a client may take to listen, or to make that room.
	patience = 5 * time.Second
)

// connect opens a session, or tells the client why it gets none. It does not wait for either.
func (d *Door) connect(ctx context.Context, stream *requestStream, request *control.Request) {
	granted, err := d.judgeConnect(stream, request)
	var release func()
	if err == nil {
		release, err = d.sessionSeats.take(stream.host())
	}
	if err != nil {
		d.refuse(ctx, stream, request, err)
		return
	}

	responses, err := d.openResponses(ctx, stream, request)
	if err != nil {
		release()
		d.noteRefusal(stream, err)
		stream.image.Refuse(printable(err.Error())) // the only way left to reach the client is its driver's error log
		return
	}
	s := newSession(d, stream, responses, granted)
	d.sessions.add(s)
	d.log.Debug().Str("caller", s.caller.Name).Stringer("from", stream.source()).
		Str("client", fmt.Sprintf("%.100s", request.ClientInfo)).Msg("an Aeron session has begun")
	d.life.Go(func() {
		defer release()
		defer d.sessions.remove(s)
		s.run(request.Correlation)
	})
}

func (d *Door) judgeConnect(stream *requestStream, request *control.Request) (grant, error) {
	if request.Version.Major() != control.ProtocolVersion.Major() {
		return grant{}, fault.New(fault.Invalid, "the client speaks version %v of the protocol, and this archive %v; "+
			"use a client with the same major version", request.Version, control.ProtocolVersion)
	}
	return d.authenticate(request.Credentials, stream.source())
}

// refuse opens a response stream only to carry an error.
func (d *Door) refuse(ctx context.Context, stream *requestStream, request *control.Request, cause error) {
	d.noteRefusal(stream, cause)
	release, err := d.refusalSeats.take(stream.host())
	if err != nil {
		return
	}
	responses, err := d.openResponses(ctx, stream, request)
	if err != nil {
		release()
		stream.image.Refuse(printable(cause.Error()))
		return
	}
	d.life.Go(func() {
		defer release()
		defer responses.Revoke()
		refusal := failure(control.Null, request.Correlation, cause)
		if responses.Offer(control.Append(nil, refusal)) != nil {
			return
		}
		// Ending the stream could take the answer away before it is read. The client closes its own afterwards.
		select {
		case <-stream.ended:
		case <-responses.Done():
		case <-time.After(patience):
		}
	})
}

// openResponses begins a stream to the channel that a connect names. Only SETUPs go there until a receiver
// returns the random term id in them, which shows that the address wants the stream.
func (d *Door) openResponses(
	ctx context.Context, stream *requestStream, request *control.Request,
) (*udp.Sender, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	channel, err := uri.Parse(request.Channel)
	if err != nil {
		return nil, fmt.Errorf("its response channel: %w", err)
	}
	config := udp.SenderConfig{
		Stream: frame.Stream{SessionID: catalog.SessionID(udp.RandomID()), StreamID: catalog.StreamID(request.Stream)},
		Geometry: catalog.Geometry{
			TermLength:    cmp.Or(channel.TermLength, catalog.MinTermLength),
			MTU:           cmp.Or(channel.MTU, defaultMTU),
			InitialTermID: udp.RandomID(),
		},
		Queue:   responseQueue,
		Timeout: patience,
	}
	if channel.SessionID != nil && channel.Mode != uri.Response {
		config.Stream.SessionID = *channel.SessionID
	}
	responses, err := d.sendTo(ctx, channel, stream, config)
	if err != nil {
		return nil, fmt.Errorf("its response channel: %w", err)
	}
	if channel.Mode == uri.Response {
		stream.image.AnnounceResponse(responses)
	}
	return responses, nil
}

// sendTo answers a plain channel from the control port, so that a session needs no socket of its own.
func (d *Door) sendTo(
	ctx context.Context, channel uri.Channel, stream *requestStream, config udp.SenderConfig,
) (sender *udp.Sender, err error) {
	if channel.Mode != uri.Unicast {
		return d.sockets.Send(ctx, channel, stream.host(), config)
	}
	config.Mode = udp.Unicast
	config.Destination, err = d.policy.Destination(ctx, channel.Endpoint.String(), stream.host())
	if err != nil {
		return nil, err
	}
	return d.control.Socket.Send(config)
}

// unguessable returns 63 random bits.
func unguessable() int64 {
	var bytes [8]byte
	_, _ = rand.Read(bytes[:]) // it never fails
	return int64(binary.LittleEndian.Uint64(bytes[:]) >> 1)
}
