package sockets

import (
	"context"
	"errors"
	"net/netip"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
)

// Send opens a stream on a channel that a request has named. It completes config with where the stream goes
// and how it ends. The caller must end the sender, which gives its socket back.
func (p *Pool) Send(
	ctx context.Context, channel uri.Channel, requester netip.Addr, config udp.SenderConfig,
) (*udp.Sender, error) {
	if err := channel.CheckSendable(); err != nil {
		return nil, err
	}
	config.Linger = channel.Linger
	config.NoEndOfStream = !channel.EndOfStream
	port, err := p.aim(ctx, channel, requester, &config)
	if err != nil {
		return nil, err
	}
	lease, err := p.Open(port)
	if err != nil {
		return nil, CannotBind(netip.AddrPortFrom(p.Policy.Address(), port), err)
	}
	sender, err := lease.Socket.Send(config)
	if err != nil {
		lease.Release()
		return nil, err
	}
	go func() {
		<-sender.Done()
		lease.Release()
	}()
	return sender, nil
}

// aim says in config who may get the stream, and returns the port to send it from, or 0 for any.
func (p *Pool) aim(
	ctx context.Context, channel uri.Channel, requester netip.Addr, config *udp.SenderConfig,
) (port uint16, err error) {
	waitsForReceivers := channel.Mode == uri.Dynamic || channel.Mode == uri.Response
	switch {
	case channel.IsDialled():
		config.Mode = udp.Unicast
		config.Destination, err = p.Policy.Destination(ctx, channel.Endpoint.String(), requester)
		if err != nil || channel.Control.IsZero() {
			return 0, err
		}
		from, err := p.Policy.Binding(ctx, channel.Control.String())
		return from.Port(), err
	case waitsForReceivers && channel.Control.Port != 0:
		config.Mode = udp.Dynamic
		if channel.Mode == uri.Response {
			config.Mode = udp.Response
		}
		config.Admit = func(to netip.AddrPort) bool { return p.Policy.MaySend(to.Addr(), requester) }
		at, err := p.Policy.Binding(ctx, channel.Control.String())
		return at.Port(), err
	}
	return 0, fault.New(fault.Invalid, "the channel %.200q does not say where to send; give endpoint=HOST:PORT, "+
		"or control=HOST:PORT with control-mode=dynamic or response", channel)
}

// CannotBind explains an error of Open to the client that named the port.
func CannotBind(at netip.AddrPort, err error) error {
	if at.Port() == 0 || errors.Is(err, fault.Limit) {
		return fault.From(err, fault.Limit)
	}
	return fault.New(fault.Conflict, "cannot bind %v (%v); choose a port that is free on the member's host", at, err)
}
