package replicate

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

// anyPort is the replication channel of a request that names none.
const anyPort = "aeron:udp?endpoint=0.0.0.0:0"

// plan is what a request comes to once it is checked. Every address in it has passed the policy, and no name is
// resolved again.
type plan struct {
	source netip.AddrPort
	// responseControl is set if the source answers over a response channel.
	responseControl netip.AddrPort

	// channel carries the replay, to port. If its sender waits to be asked, it does so at replayControl.
	channel       uri.Channel
	port          uint16
	replayControl netip.AddrPort

	// into is the recording to continue, or nil.
	into *service.AeronDescriptor
}

func (r *Replicator) makePlan(ctx context.Context, asker Asker, request *control.Request) (p plan, err error) {
	if err := checkSupported(request); err != nil {
		return p, err
	}
	if p.source, err = r.sourceOf(ctx, asker, request.Channel); err != nil {
		return p, err
	}
	if p.responseControl, err = r.responseControlOf(ctx, asker, request.SourceResponseChannel); err != nil {
		return p, err
	}
	if err := r.planReplay(ctx, asker, cmp.Or(request.ReplicationChannel, anyPort), &p); err != nil {
		return p, err
	}
	if request.Destination != control.Null {
		p.into, err = r.destination(ctx, asker, request.Destination)
	}
	return p, err
}

func checkSupported(request *control.Request) error {
	switch {
	case request.LiveDestination != "":
		return fault.New(fault.Invalid, "a replication cannot merge with a liveDestination; leave it out, "+
			"and the copy follows an active source recording until that stops")
	case request.ChannelTag != control.Null || request.SubscriptionTag != control.Null:
		return fault.New(fault.Invalid, "tags name things in an archive's media driver, and this archive has none; "+
			"use replicate without them")
	case request.Position < control.Null:
		return control.Errorf(control.InvalidPosition,
			"%d is no stop position; use -1 to copy everything", request.Position)
	}
	return nil
}

func (r *Replicator) sourceOf(ctx context.Context, asker Asker, text string) (netip.AddrPort, error) {
	channel, err := uri.Parse(text)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("the source's control channel: %w", err)
	}
	if channel.Endpoint.IsZero() {
		return netip.AddrPort{}, fault.New(fault.Invalid,
			"the source's control channel %.200q has no endpoint; give the one at which it takes requests", text)
	}
	return r.config.Sockets.Policy.Archive(ctx, channel.Endpoint.String(), asker.Host)
}

// responseControlOf ignores a plain endpoint. That only says where this member might listen, and the replay's port
// serves as well.
func (r *Replicator) responseControlOf(ctx context.Context, asker Asker, text string) (netip.AddrPort, error) {
	if text == "" {
		return netip.AddrPort{}, nil
	}
	channel, err := uri.Parse(text)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("the source's response channel: %w", err)
	}
	if channel.Mode != uri.Response {
		return netip.AddrPort{}, nil
	}
	return r.config.Sockets.Policy.Destination(ctx, channel.Control.String(), asker.Host)
}

func (r *Replicator) planReplay(ctx context.Context, asker Asker, text string, p *plan) (err error) {
	policy := r.config.Sockets.Policy
	if p.channel, err = uri.Parse(text); err == nil {
		err = p.channel.CheckReceivable()
	}
	if err != nil {
		return fmt.Errorf("the replication channel: %w", err)
	}
	switch p.channel.Mode {
	case uri.Manual:
		return fault.New(fault.Invalid, "nothing can add a destination to the replication channel %.200q; "+
			"leave out control-mode=manual, and give endpoint=%v", text, netip.AddrPortFrom(policy.Address(), 0))
	case uri.Dynamic, uri.Response:
		if p.replayControl, err = policy.Destination(ctx, p.channel.Control.String(), asker.Host); err != nil {
			return err
		}
	}
	if p.channel.Endpoint.IsZero() {
		return nil
	}
	at, err := policy.Binding(ctx, p.channel.Endpoint.String())
	p.port = at.Port()
	return err
}

func (r *Replicator) destination(ctx context.Context, asker Asker, id int64) (*service.AeronDescriptor, error) {
	if id < 1 {
		return nil, control.Errorf(control.UnknownRecording,
			"there is no recording %d to replicate into; use -1 for a new one", id)
	}
	into, err := r.config.Service.DescribeAeron(ctx, asker.Caller, catalog.RecordingID(id))
	if err != nil {
		return nil, err
	}
	if into.Stop == control.Null {
		return nil, control.Errorf(control.ActiveRecording, "recording %d is active, and cannot be replicated into; "+
			"if its replication has died with a member that is still down, stop it with tryStopRecordingByIdentity", id)
	}
	return &into, nil
}
