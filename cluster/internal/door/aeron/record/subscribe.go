package record

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// placePatience bounds the wait for a receiver, and then for a LOCAL publication. A client waits 10 s in all.
const placePatience = 4 * time.Second

// Request is a client's request to start or extend a recording.
type Request struct {
	Channel string
	Stream  catalog.StreamID
	// Local is SourceLocation.LOCAL. It is taken as REMOTE, since no member shares the client's memory.
	Local    bool
	AutoStop bool
	// Extend is 0 for a start.
	Extend catalog.RecordingID
	Asker  catalog.Asker
}

// Subscribe commits a subscription, and returns once some member listens for it. If none can, it is removed again.
func (r *Recorder) Subscribe(
	ctx context.Context, caller service.Caller, requester netip.Addr, request Request,
) (catalog.SubscriptionID, error) {
	if err := caller.NeedsSomewhere(access.Write); err != nil {
		return 0, err
	}
	channel, err := uri.Parse(request.Channel)
	if err != nil {
		return 0, err
	}
	// A stock archive's spy writes no times either.
	if err := channel.CheckReceivable(); err != nil && !request.Local {
		return 0, err
	}
	control, err := r.checkChannel(ctx, channel, requester)
	if err != nil {
		return 0, err
	}
	id, err := r.service.SubscribeAeron(ctx, caller, api.AeronSubscribe{
		Channel: request.Channel, Stream: request.Stream, AutoStop: request.AutoStop, Extends: request.Extend,
		Control: control, Asker: request.Asker,
	})
	if err != nil {
		return 0, err
	}

	err = r.place(ctx, id, channel)
	switch {
	case err != nil && request.Local && channel.Mode != uri.Dynamic:
		err = fault.New(fault.Invalid, "SourceLocation.LOCAL means a spy in the archive's media driver, and there is "+
			"none; publish by dynamic MDC (control=HOST:PORT|control-mode=dynamic), or to a member's address (%v)", err)
	case err == nil && request.Local && channel.SessionID != nil:
		err = r.awaitJoin(ctx, id)
	}
	if err != nil {
		// The client will not learn the id, so this must happen even if its session has ended.
		undo := api.AeronUnsubscribe{ID: id}
		if err := r.service.UnsubscribeAeron(r.service.Self.Life.Context(), caller, undo); err != nil {
			r.log.Warn().Err(err).Uint64("subscription", uint64(id)).Msg("could not remove a refused Aeron subscription")
		}
		return 0, err
	}
	return id, nil
}

// checkChannel refuses a channel that cannot be recorded. For dynamic MDC it returns the publisher's control address,
// resolved here once and for all, since only this member knows who asked.
func (r *Recorder) checkChannel(ctx context.Context, channel uri.Channel, requester netip.Addr) (string, error) {
	switch {
	case channel.Mode == uri.Dynamic:
		control, err := r.sockets.Policy.Destination(ctx, channel.Control.String(), requester)
		return control.String(), err
	case channel.Mode == uri.Response || channel.Endpoint.Port == 0:
		return "", fault.New(fault.Invalid, "no publisher could find the channel %.200q; record its dynamic MDC channel "+
			"(control=HOST:PORT|control-mode=dynamic), or give endpoint= a member's address and a port", channel)
	}
	return "", nil
}

// place has a member begin to receive a subscription. That would happen anyway, but later and with nobody to tell
// of a failure.
func (r *Recorder) place(ctx context.Context, id catalog.SubscriptionID, channel uri.Channel) error {
	ctx, cancel := context.WithTimeout(ctx, placePatience)
	defer cancel()
	for {
		err := r.offer(ctx, id, channel.Mode == uri.Dynamic)
		if !isTransient(err) || !wait.Sleep(ctx, retryEvery) {
			return err
		}
	}
}

// offer asks the leader first, since a stream that it receives needs one hop less.
func (r *Recorder) offer(ctx context.Context, id catalog.SubscriptionID, onlyLeader bool) error {
	call := r.service.Calls.AeronReceive
	leader := r.service.Raft.State().Leader
	var refusal error = fault.New(fault.Unavailable, "the cluster has no leader that answers; try again")
	for reply := range call.Poll(ctx, raftstate.Servers{leader}.Without(""), peer.Timeout, id) {
		if reply.Err == nil {
			return nil
		}
		refusal = refusalOf(reply)
	}
	if onlyLeader {
		return refusal
	}
	for reply := range call.Poll(ctx, r.service.Raft.Servers().Without(leader.ID), peer.Timeout, id) {
		if reply.Err == nil {
			return nil
		}
		if other := refusalOf(reply); weightOf(other) > weightOf(refusal) {
			refusal = other
		}
	}
	return refusal
}

func refusalOf(reply peer.Reply[api.None]) error {
	refusal := fault.From(reply.Err, fault.Unavailable)
	return fault.New(refusal.Code, "%s: %s", reply.From.ID.Name(), refusal.Message)
}

// weightOf says how much a member's refusal tells. Most is told by one that has the address and cannot bind it.
func weightOf(refusal error) int {
	switch {
	case errors.Is(refusal, fault.Conflict):
		return 2
	case errors.Is(refusal, fault.WrongTarget):
		return 0
	}
	return 1
}

// answerReceive has this member begin to receive a subscription, and says why not if it cannot.
func (r *Recorder) answerReceive(ctx context.Context, id catalog.SubscriptionID) (api.None, error) {
	var s *subscription
	err := r.changed.Await(ctx, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		s = r.subscriptions[id]
		return r.followed >= catalog.Index(id)
	})
	if err != nil || s == nil { // one that is gone already needs no receiver
		return api.None{}, err
	}
	return api.None{}, s.ask(ctx)
}

// awaitJoin returns once a subscription has a recording, so that nothing which is published afterwards is missed.
func (r *Recorder) awaitJoin(ctx context.Context, id catalog.SubscriptionID) error {
	ctx, cancel := context.WithTimeout(ctx, placePatience)
	defer cancel()
	err := r.service.Leadership.Applied.Await(ctx, func() bool {
		c := r.service.Store.Applied()
		for range c.Recordings.Received(id) {
			return true
		}
		_, exists := c.Subscription(id)
		return !exists
	})
	if err != nil {
		return fault.New(fault.Invalid, "the LOCAL publication was not heard within %v; add it before recording it, "+
			"or use SourceLocation.REMOTE", placePatience)
	}
	return nil
}

// isTransient reports whether trying again may help, as when the cluster is electing a leader.
func isTransient(err error) bool {
	return errors.Is(err, fault.Unavailable) || errors.Is(err, fault.OutcomeUnknown)
}
