package record

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/policy"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/sockets"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
)

const (
	// retryEvery is the pause after a failure that is likely to pass at once.
	retryEvery = 20 * time.Millisecond
	// bindEvery is how often a member tries a port that is taken, which on one host another member may have.
	bindEvery = 200 * time.Millisecond
	// resolveEvery is how often a member looks whether an endpoint's name has come to mean its own address.
	resolveEvery = 2 * time.Second
	// headStart is how long a follower leaves a new subscription to the leader, unless it is asked to take it.
	headStart = time.Second
)

// refusedSessions is how many publishers beyond max_recordings a subscription hears, to tell them and its client why
// they are not recorded.
const refusedSessions = 64

var errNotLeading = fault.New(fault.Unavailable, "it does not lead")

// subscription is one of the catalog's, on a member that may or may not be the one to receive it.
type subscription struct {
	recorder *Recorder
	entry    catalog.Subscription // as it was first seen; only what never changes is read from it
	log      zerolog.Logger

	asks chan chan<- error // each is answered with nil once this member receives, or with why it does not
	end  context.CancelFunc
	gone chan struct{}

	complaint string // the last that tend has logged
}

func newSubscription(r *Recorder, entry catalog.Subscription) *subscription {
	return &subscription{
		recorder: r, entry: entry, log: r.log.With().Uint64("subscription", uint64(entry.ID)).Logger(),
		asks: make(chan chan<- error), gone: make(chan struct{}),
	}
}

// isDynamic reports whether the receiver goes to the publisher, so that the leader can be the one.
func (s *subscription) isDynamic() bool { return s.entry.IsDynamic() }

func (s *subscription) isGone() bool {
	select {
	case <-s.gone:
		return true
	default:
		return false
	}
}

// ask has the member try now, and returns the outcome.
func (s *subscription) ask(ctx context.Context) error {
	outcome := make(chan error, 1)
	select {
	case s.asks <- outcome:
		return <-outcome
	case <-s.gone:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// tend receives the subscription whenever it is this member's, until ctx ends.
func (s *subscription) tend(ctx context.Context) {
	defer close(s.gone)
	raft := s.recorder.service.Raft
	var pause time.Duration
	if !s.isDynamic() && !raft.State().Leading {
		pause = headStart
	}
	for {
		asker := s.awaitTurn(ctx, pause)
		if ctx.Err() != nil {
			if asker != nil {
				asker <- nil
			}
			return
		}
		in, err := s.open(ctx)
		if asker != nil {
			asker <- err
		}
		if err == nil {
			in.run(ctx)
		}
		pause = s.pauseAfter(err)
	}
}

// pauseAfter returns how long to wait after an attempt to receive, which has lasted for a while if err is nil.
func (s *subscription) pauseAfter(err error) time.Duration {
	mayPass := err == nil || isTransient(err)
	switch {
	case mayPass && s.isDynamic():
		return retryEvery
	case mayPass || errors.Is(err, fault.Conflict):
		return bindEvery
	case !errors.Is(err, fault.WrongTarget) && err.Error() != s.complaint:
		s.complaint = err.Error()
		s.log.Warn().Err(err).Msg("cannot receive an Aeron subscription")
	}
	return resolveEvery
}

// awaitTurn returns after the pause, or when a member asks. For dynamic MDC it also waits for this member to lead.
func (s *subscription) awaitTurn(ctx context.Context, pause time.Duration) (asker chan<- error) {
	raft := s.recorder.service.Raft
	paused := time.After(pause)
	for {
		raftChanged := raft.Changed()
		if paused == nil && (!s.isDynamic() || raft.State().Leading) {
			return nil
		}
		select {
		case <-paused:
			paused = nil
		case <-raftChanged:
		case asker = <-s.asks:
			return asker
		case <-ctx.Done():
			return nil
		}
	}
}

// open binds the subscription's socket, if that is for this member to do.
func (s *subscription) open(ctx context.Context) (*inlet, error) {
	channel, err := uri.Parse(s.entry.Channel)
	if err != nil {
		return nil, err
	}
	config := udp.ReceiverConfig{
		StreamID: s.entry.Stream, SessionID: channel.SessionID, ReceiverID: s.recorder.receiverID(),
		GroupTag: channel.ReceiverTag(), Window: channel.ReceiverWindow, ManualCommit: true, Silence: silence,
		MaxSessions: s.recorder.service.Settings.MaxRecordings + refusedSessions,
	}
	in := newInlet(s, channel)
	var socket *udp.Socket
	if s.isDynamic() {
		config.Control, socket, err = s.bindAsLeader(ctx, in)
	} else {
		socket, err = s.bindEndpoint(ctx, in)
	}
	if err != nil {
		return nil, err
	}
	in.receiver, err = socket.Receive(config)
	if err != nil {
		in.release()
		return nil, err
	}
	return in, nil
}

// bindAsLeader ignores any endpoint that the channel has, since each member needs a port of its own.
func (s *subscription) bindAsLeader(ctx context.Context, in *inlet) (netip.AddrPort, *udp.Socket, error) {
	r := s.recorder
	control, err := netip.ParseAddrPort(s.entry.Control)
	if err != nil {
		return control, nil, err
	}
	if !r.sockets.Policy.Allows(control.Addr()) {
		return control, nil, fault.New(fault.Invalid,
			"datagrams from %v would be dropped; add it to aeron_allow on every member", control.Addr())
	}
	// This also makes the catalog show every recording that is to be taken over.
	if err := r.confirmLeading(ctx); err != nil {
		return control, nil, err
	}
	lease, release, err := r.openFor(control)
	if err != nil {
		return control, nil, fault.From(err, fault.Limit)
	}
	in.release = release
	return control, lease.Socket, nil
}

func (s *subscription) bindEndpoint(ctx context.Context, in *inlet) (*udp.Socket, error) {
	at, err := in.ownEndpoint(ctx)
	if err != nil {
		return nil, err
	}
	lease, err := s.recorder.sockets.Open(at.Port())
	if err != nil {
		return nil, sockets.CannotBind(at, err)
	}
	in.release = lease.Release
	return lease.Socket, nil
}

// ownEndpoint resolves a plain endpoint. It is fault.WrongTarget if that is another host's.
func (in *inlet) ownEndpoint(ctx context.Context) (netip.AddrPort, error) {
	at, err := in.recorder.sockets.Policy.Binding(ctx, in.channel.Endpoint.String())
	if errors.Is(err, policy.ErrNotOurs) {
		return at, fault.New(fault.WrongTarget, "%v", err)
	}
	return at, err
}

// confirmLeading asks a majority, since a member that was frozen believes for a moment that it still leads.
func (r *Recorder) confirmLeading(ctx context.Context) error {
	if !r.service.Raft.State().Leading {
		return errNotLeading
	}
	_, err := epoch.Within(ctx, r.service.Leadership, func(ctx context.Context, e *epoch.Epoch) (*catalog.Catalog, error) {
		return e.Confirm(ctx)
	})
	return err
}
