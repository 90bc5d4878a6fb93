package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// A delivery is a replay that one client asks for and another receives, under a subscription's name.
// It waits in the catalog. The receiver fetches it like any reader, so no member ever dials a client.

const maxSubscriptionName = 255

func checkSubscription(name string) error {
	return checkName("a subscription's", name, maxSubscriptionName)
}

func deliveryID(id catalog.Index) model.ReplayID { return model.ReplayID(fmt.Sprint(uint64(id))) }

func parseDeliveryID(written string) (catalog.Index, error) {
	id, err := strconv.ParseUint(written, 10, 64)
	if err != nil {
		return 0, fault.New(fault.Invalid,
			"%.64q is not the id of a replay to a subscription; use a number from the list of replays", written)
	}
	return catalog.Index(id), nil
}

func describeDelivery(d catalog.Delivery) model.Replay {
	return model.Replay{
		ID:           deliveryID(d.ID),
		Recording:    d.Recording,
		From:         d.From.Position,
		Position:     d.From.Position,
		Until:        rules.UnlessUnbounded(d.Until),
		Subscription: d.Subscription,
		Bound:        rules.UnlessUnbounded(d.Bound),
		Since:        d.Added.Std().UTC(),
	}
}

// Deliver notes a replay for a subscription.
func (s *Service) Deliver(ctx context.Context, caller Caller, request api.Deliver) (model.Replay, error) {
	if err := cmp.Or(caller.NeedsSomewhere(access.Write), checkSubscription(request.Subscription)); err != nil {
		return model.Replay{}, err
	}
	if err := s.permitQuery(ctx, caller, access.Write, &request.Query); err != nil {
		return model.Replay{}, err
	}
	mutation := mutationFor(caller, "deliver", 0, request)
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (model.Replay, error) {
		d, refusal := s.planDelivery(ctx, e, request)
		mutation.Delivery = &catalog.DeliveryChange{Add: &d, Limit: s.Readers.Limit()}
		// A retry gets the outcome of its first try, even if the query would be refused by now.
		_, done, err := s.Store.Applied().Repeated(mutation)
		if err != nil {
			return model.Replay{}, err
		}
		if refusal != nil && !done {
			return model.Replay{}, refusal
		}
		outcome, err := e.Propose(ctx, mutation)
		if err != nil {
			return model.Replay{}, err
		}
		if stored, err := s.Plane.Reconciled().Delivery(outcome.Index, 0); err == nil {
			return describeDelivery(stored), nil
		}
		// It has been received already, and has left the catalog.
		d.ID = outcome.Index
		d.Added = s.Clock.Now()
		return describeDelivery(d), nil
	})
}

// planDelivery returns what it can of the delivery even with an error.
func (s *Service) planDelivery(ctx context.Context, e *epoch.Epoch, request api.Deliver) (catalog.Delivery, error) {
	request.Query.Chain = false // a delivery is of one chain
	want, err := s.Resolver.AnswerResolve(ctx, e, request.Query)
	d := catalog.Delivery{
		Subscription: request.Subscription,
		Recording:    want.Recording,
		From:         want.From,
		Until:        want.Until,
		AsOf:         want.AsOf,
		Bound:        catalog.Unbounded,
		Follow:       want.Follow,
		ThroughStops: want.ThroughStops,
		Since:        want.Pending.Since,
		Before:       want.Pending.Before,
		Length:       want.Pending.Length,
	}
	if s.Store.Applied().Format() >= catalog.Format2 { // before that there are no days
		d.OneDay = want.OneDay
		d.ByName = want.ByName
		d.Tag = want.Tag
	}
	if request.Bound != nil {
		d.Bound = *request.Bound
	}
	if err == nil && d.Bound < d.From.Position {
		err = fault.New(fault.OutOfRange, "the replay begins at position %d, beyond its bound of %d; raise the bound",
			d.From.Position, d.Bound).At(d.From.Position)
	}
	return d, err
}

// TakeDelivery gives a subscription's oldest replay to the caller, and fences its former receiver. It
// waits a moment for there to be one, and otherwise answers without a range.
func (s *Service) TakeDelivery(ctx context.Context, caller Caller, request api.Take) (api.Taken, error) {
	if err := cmp.Or(caller.NeedsSomewhere(access.Write), checkSubscription(request.Subscription)); err != nil {
		return api.Taken{}, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.Taken, error) {
		id, found := s.awaitDelivery(ctx, caller, request.Subscription)
		if !found {
			return api.Taken{}, context.Cause(ctx)
		}
		mutation := mutationFor(caller, "take delivery", 0, request)
		mutation.Delivery = &catalog.DeliveryChange{ID: id, Take: true}
		var d catalog.Delivery
		outcome, err := e.Propose(ctx, mutation)
		if err == nil {
			d, err = s.Plane.Reconciled().Delivery(id, outcome.Index)
		}
		switch {
		case errors.Is(err, fault.Stopped) || errors.Is(err, fault.Fenced): // it has ended, or another has taken it
			return api.Taken{}, nil
		case err != nil:
			return api.Taken{}, err
		}
		return api.Taken{Range: rangeOfDelivery(d)}, nil
	})
}

func (s *Service) awaitDelivery(
	ctx context.Context, caller Caller, subscription string,
) (id catalog.Index, found bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	err := s.Plane.Changed.Await(ctx, func() bool {
		c := s.Store.Applied()
		for _, d := range c.Deliveries {
			if d.Subscription == subscription && caller.RoleOnRecording(c, d.Recording) >= access.Write {
				id = d.ID
				return true
			}
		}
		return false
	})
	return id, err == nil
}

func rangeOfDelivery(d catalog.Delivery) *api.ReplayRange {
	return &api.ReplayRange{
		Recording: d.Recording,
		From:      d.From,
		Until:     d.Until,
		AsOf:      d.AsOf,
		OneDay:    d.OneDay,
		ByName:    d.ByName,
		Tag:       d.Tag,
		Delivery:  d.ID,
		Taken:     d.Taken,
		Mode:      api.Mode{Follow: d.Follow, ThroughStops: d.ThroughStops},
		Pending:   api.Pending{Since: d.Since, Before: d.Before, Length: d.Length},
	}
}

// RaiseBound lets a delivery go on up to a position.
func (s *Service) RaiseBound(ctx context.Context, caller Caller, request api.OnDelivery) (api.None, error) {
	if err := cmp.Or(caller.NeedsSomewhere(access.Write), needsPosition(request.At)); err != nil {
		return api.None{}, err
	}
	id, err := parseDeliveryID(request.ID)
	if err != nil {
		return api.None{}, err
	}
	if err := s.permit(ctx, caller, access.Write, onDelivery(id)); err != nil {
		return api.None{}, err
	}
	mutation := mutationFor(caller, "raise bound", 0, request)
	mutation.Delivery = &catalog.DeliveryChange{ID: id, Bound: request.Position}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.None, error) {
		return api.None{}, e.Commit(ctx, mutation)
	})
}

// FinishDelivery takes a delivery out of the catalog. One that is gone already is no error.
func (s *Service) FinishDelivery(ctx context.Context, caller Caller, request api.OnDelivery) (api.None, error) {
	if err := caller.NeedsSomewhere(access.Write); err != nil {
		return api.None{}, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.None, error) {
		return api.None{}, s.endDelivery(ctx, e, caller, request)
	})
}

func (s *Service) endDelivery(ctx context.Context, e *epoch.Epoch, caller Caller, request api.OnDelivery) error {
	id, err := parseDeliveryID(request.ID)
	if err != nil {
		return err
	}
	mutation := mutationFor(caller, "finish delivery", 0, request)
	mutation.Delivery = &catalog.DeliveryChange{ID: id, End: true, Taken: request.Taken}
	err = s.permit(ctx, caller, access.Write, onDelivery(id))
	if err == nil {
		err = e.Commit(ctx, mutation)
	}
	if errors.Is(err, fault.Stopped) {
		return nil
	}
	return err
}
