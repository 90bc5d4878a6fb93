// Package aeron is the door for stock Aeron Archive clients. It runs their control sessions over UDP, and
// turns each request into a call on the service, or on one of the packages below it: record, play and replicate.
//
// Every member answers at its own address, and the service passes on what needs the leader. So an election
// only delays an answer. Sessions and replays end with their member, while recordings are the cluster's.
package aeron

import (
	"context"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/play"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/policy"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/record"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/replicate"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/sockets"
	"github.com/tapedeck/tapedeck/cluster/internal/monitor"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// Config is what a door needs before its member has started.
type Config struct {
	Credentials *access.Credentials
	Descriptors *admission.Descriptors
	Log         zerolog.Logger
	// Bind is nil for the machine's own network.
	Bind udp.Binder

	// These are the member's settings.
	Addresses policy.Settings
	Insecure  bool
	Limits    admission.Limits
}

// Door serves Aeron clients on one member.
type Door struct {
	config Config
	log    zerolog.Logger
	// refusals is for what any sender can cause, so that it cannot flood the log.
	refusals zerolog.Logger
	life     *wait.Life

	policy          *policy.Policy
	sockets         *sockets.Pool
	control, events *sockets.Lease

	// These are nil until Open.
	service    *service.Service
	recorder   *record.Recorder
	player     *play.Player
	replicator *replicate.Replicator

	grants   grants
	sessions sessionTable
	// streamSeats counts request streams, sessionSeats sessions, and refusalSeats the clients that are
	// being told why they get none.
	streamSeats, sessionSeats, refusalSeats *seats
	refused                                 atomic.Uint64
}

// Listen checks the settings and binds the two ports. Nothing is answered until Open. Close the door after use.
func Listen(ctx context.Context, config Config) (*Door, error) {
	rules, err := policy.New(ctx, config.Addresses)
	if err != nil {
		return nil, err
	}
	if err := checkGuard(config, rules.Address()); err != nil {
		return nil, err
	}
	d := &Door{
		config:   config,
		log:      config.Log,
		refusals: config.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
		life:     wait.NewLife(ctx),
		policy:   rules,
		sockets: &sockets.Pool{
			Policy: rules, Counters: &udp.Counters{}, Descriptors: config.Descriptors, Bind: config.Bind,
		},
	}
	d.streamSeats, d.sessionSeats, d.refusalSeats = seatsFor(config.Limits)
	if d.control, err = d.sockets.Open(rules.Control().Port()); err == nil {
		d.events, err = d.sockets.Open(rules.Events().Port())
	}
	if err != nil {
		d.Close()
		return nil, fmt.Errorf("%w; free that port and the next, or choose others with --aeron-listen", err)
	}
	if !config.Credentials.Required() && !rules.Address().IsLoopback() {
		d.log.Warn().Stringer("aeron_listen", rules.Control()).
			Msg("insecure: anyone in aeron_allow can read and delete every Aeron recording")
	}
	return d, nil
}

// checkGuard refuses a door that would let anyone in unasked, or nobody at all.
func checkGuard(config Config, address netip.Addr) error {
	secured := config.Credentials.Required()
	switch {
	case secured && !config.Credentials.TakesTokens():
		return fault.New(fault.Invalid, "Aeron clients cannot show a certificate, so aeron_listen needs tokens too; "+
			"make one with \"clusterctl certs token --aeron\"")
	case !secured && !config.Insecure && !address.IsLoopback():
		return fault.New(fault.Invalid, "anyone in aeron_allow could read and delete every Aeron recording; "+
			"set tokens (see \"clusterctl certs token --aeron\"), or accept that with --insecure")
	}
	return nil
}

// Open begins to serve clients.
func (d *Door) Open(offered *service.Service) error {
	d.service = offered
	d.recorder = record.New(record.Config{
		Service: offered, Sockets: d.sockets, MaxMemory: d.config.Limits.MaxReceiveMemory, Log: d.log,
	})
	d.player = play.New(play.Config{Service: offered, Sockets: d.sockets, Log: d.log})
	d.replicator = replicate.New(replicate.Config{
		Service: offered, Recorder: d.recorder, Sockets: d.sockets, Log: d.log,
	})

	events, err := d.newEventStream()
	if err != nil {
		return err
	}
	requests, err := d.control.Socket.Receive(udp.ReceiverConfig{
		StreamID:    catalog.StreamID(control.RequestStream),
		Window:      requestWindow,
		MaxSessions: 2 * d.streamSeats.limit, // those that are being refused count too
	})
	if err != nil {
		return err
	}
	ctx := d.life.Context()
	seen := offered.Store.Applied()
	d.life.Go(func() { d.recorder.Run(ctx) })
	d.life.Go(func() { d.replicator.Run(ctx) })
	d.life.Go(func() { d.relaySignals(ctx, seen) })
	d.life.Go(func() { events.run(ctx) })
	d.life.Go(func() { d.acceptStreams(ctx, requests) })
	d.log.Info().Stringer("control", d.policy.Control()).Stringer("events", d.policy.Events()).
		Msg("serving Aeron clients")
	return nil
}

// Close ends every session and replay, lets go of the recordings, and waits for all of that.
func (d *Door) Close() {
	d.life.End(errClosing)
	d.life.Wait()
	if d.service != nil {
		d.replicator.Close()
		d.player.Close()
	}
	for _, lease := range []*sockets.Lease{d.control, d.events} {
		if lease != nil {
			lease.Release()
		}
	}
}

var errClosing = fault.New(fault.Unavailable, "the member is stopping; connect to another")

// Address is where requests arrive.
func (d *Door) Address() netip.AddrPort { return d.policy.Control() }

// Figures may be called once the door is open.
func (d *Door) Figures() monitor.AeronFigures {
	return monitor.AeronFigures{
		Sessions:        d.sessions.count(),
		Recordings:      d.recorder.Streams(),
		Replays:         d.player.Count(),
		RefusedSessions: d.refused.Load(),
		Datagrams:       d.sockets.Counters,
	}
}

// ownCaller is the door itself, when it reads the catalog for signals and events.
var ownCaller = service.Caller{Caller: access.Caller{Name: "the Aeron door", Role: access.Read}}
