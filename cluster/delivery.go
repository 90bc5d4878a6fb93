package cluster

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

const maxSubscriptionName = 255

func deliveryID(id catalog.Index) model.ReplayID {
	return model.ReplayID(strconv.FormatUint(uint64(id), 10))
}

func parseDeliveryID(written string) (catalog.Index, error) {
	id, err := strconv.ParseUint(written, 10, 64)
	if err != nil {
		return 0, fault.New(fault.Invalid, "%.64q is not the id of a replay to a subscription; use a number from the list of replays", written)
	}
	return catalog.Index(id), nil
}

func checkSubscription(name string) error {
	if name == "" || len(name) > maxSubscriptionName {
		return fault.New(fault.Invalid, "a subscription's name must be 1 to %d bytes long", maxSubscriptionName)
	}
	return nil
}

func describeDelivery(d catalog.Delivery) model.Replay {
	return model.Replay{
		ID: deliveryID(d.ID), Recording: d.Recording, From: d.From.Position, Position: d.From.Position, Until: unlessUnbounded(d.Until),
		Subscription: d.Subscription, Bound: unlessUnbounded(d.Bound), Since: d.Added.Std().UTC(),
	}
}

// deliver notes a replay for a subscription. The receiver fetches it like any reader, so no member
// ever dials a client.
func (e *epoch) deliver(r *http.Request, request api.Deliver) (model.Replay, error) {
	if err := checkSubscription(request.Subscription); err != nil {
		return model.Replay{}, err
	}
	request.Query.Chain = false // a delivery is of one recording
	want, err := e.resolve(r, request.Query)
	d := catalog.Delivery{
		Subscription: request.Subscription, Recording: want.Recording, From: want.From, Until: want.Until, AsOf: want.AsOf, Bound: catalog.Unbounded,
		Follow: want.Follow, ThroughStops: want.ThroughStops, Since: want.Pending.Since, Before: want.Pending.Before, Length: want.Pending.Length,
	}
	if request.Bound != nil {
		d.Bound = *request.Bound
	}
	if err == nil && d.Bound < d.From.Position {
		err = fault.New(fault.OutOfRange, "the replay begins at position %d, beyond its bound of %d; raise the bound", d.From.Position, d.Bound).At(d.From.Position)
	}
	mutation := mutationFor(r.Context(), request.Once)
	mutation.Delivery = &catalog.DeliveryChange{Add: &d, Limit: e.config.MaxReplays}
	if _, done, reused := e.store.Applied().Repeated(mutation); reused != nil || err != nil && !done {
		return model.Replay{}, cmp.Or(reused, err)
	}
	outcome, err := e.propose(r.Context(), mutation)
	if err != nil {
		return model.Replay{}, err
	}
	if stored, err := e.plane.Reconciled().Delivery(outcome.Index, 0); err == nil {
		return describeDelivery(stored), nil
	}
	d.ID, d.Added = outcome.Index, e.clock.Now() // it has been received already
	return describeDelivery(d), nil
}

func (e *epoch) takeDelivery(r *http.Request, request api.Take) (out api.Taken, err error) {
	if err := checkSubscription(request.Subscription); err != nil {
		return out, err
	}
	var d catalog.Delivery
	waiting, cancel := context.WithTimeout(r.Context(), time.Second)
	defer cancel()
	if e.plane.Changed.Await(waiting, func() (found bool) {
		d, found = find(e.store.Applied().Deliveries, func(d catalog.Delivery) bool { return d.Subscription == request.Subscription })
		return found
	}) != nil {
		return out, context.Cause(r.Context())
	}
	mutation := mutationFor(r.Context(), request.Once)
	mutation.Delivery = &catalog.DeliveryChange{ID: d.ID, Take: true}
	outcome, err := e.propose(r.Context(), mutation)
	if err == nil {
		d, err = e.plane.Reconciled().Delivery(d.ID, outcome.Index)
	}
	switch {
	case errors.Is(err, fault.Stopped) || errors.Is(err, fault.Fenced):
		return out, nil
	case err != nil:
		return out, err
	}
	out.Range = &api.ReplayRange{
		Recording: d.Recording, From: d.From, Until: d.Until, AsOf: d.AsOf, Delivery: d.ID, Taken: d.Taken,
		Mode: api.Mode{Follow: d.Follow, ThroughStops: d.ThroughStops}, Pending: api.Pending{Since: d.Since, Before: d.Before, Length: d.Length},
	}
	return out, nil
}

func (e *epoch) changeDelivery(r *http.Request, request api.OnDelivery, change catalog.DeliveryChange) (err error) {
	if change.ID, err = parseDeliveryID(request.ID); err != nil {
		return err
	}
	mutation := mutationFor(r.Context(), request.Once)
	mutation.Delivery = &change
	return e.commit(r.Context(), mutation)
}

func (e *epoch) raiseBound(r *http.Request, request api.OnDelivery) (api.None, error) {
	if request.Position == nil {
		return api.None{}, errNoPosition
	}
	return api.None{}, e.changeDelivery(r, request, catalog.DeliveryChange{Bound: request.Position})
}

func (e *epoch) finishDelivery(r *http.Request, request api.OnDelivery) (api.None, error) {
	err := e.changeDelivery(r, request, catalog.DeliveryChange{End: true, Taken: request.Taken})
	if errors.Is(err, fault.Stopped) {
		err = nil
	}
	return api.None{}, err
}
