package service

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/cursors"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Consumers lists the consumers of a channel, or of all if it is empty.
func (s *Service) Consumers(ctx context.Context, caller Caller, channel string) ([]model.Consumer, error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return nil, err
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) ([]model.Consumer, error) {
			var shown []*catalog.Consumer
			for k := range c.Consumers.All() {
				if (channel == "" || k.Channel == channel) && caller.Sees(c, k.Channel) {
					shown = append(shown, k)
				}
			}
			return s.describeConsumers(ctx, e, caller, c, shown...)
		})
}

// describeConsumers waits for a takeover, before which the leader does not know where the channels end.
func (s *Service) describeConsumers(
	ctx context.Context, e *epoch.Epoch, caller Caller, c *catalog.Catalog, consumers ...*catalog.Consumer,
) ([]model.Consumer, error) {
	var fenced []catalog.RecordingID
	for _, r := range rules.Fenced(c) {
		if caller.Sees(c, r.Channel) {
			fenced = append(fenced, r.ID)
		}
	}
	if _, err := e.AwaitTakeover(ctx, fenced...); err != nil {
		return nil, err
	}
	dating, cancel := context.WithTimeout(ctx, cursors.Look)
	defer cancel()
	described := s.Cursors.Describe(dating, c, consumers)
	if ctx.Err() != nil {
		return nil, fault.From(context.Cause(ctx), fault.Unavailable)
	}
	return described, nil
}

// permitOnConsumer is permit for the channel that a request about a consumer names. Like permitQuery, it may
// change the request.
func (s *Service) permitOnConsumer(ctx context.Context, caller Caller, role access.Role, on *api.OnConsumer) error {
	if err := cmp.Or(caller.NeedsSomewhere(role), catalog.CheckConsumerName(on.Name)); err != nil {
		return err
	}
	if (on.Channel == "") == (on.Recording == 0) {
		return fault.New(fault.Invalid, "give either the consumer's channel or the id of one of its recordings")
	}
	on.Unambiguous = on.Unambiguous && s.seesNamesake(caller, on.Recording)
	return s.permit(ctx, caller, role, onEither(on.Recording, on.Channel, on.Stream))
}

// mayManage says who may set or delete a consumer: whoever made it, and any writer of its channel. Once an
// admin has made retention wait for it, only an admin may.
func mayManage(caller Caller, c *catalog.Catalog, k *catalog.Consumer) error {
	role := caller.RoleOn(c, k.Channel)
	switch {
	case k.Holding && role < access.Admin:
		return fault.New(fault.Forbidden, "retention waits for the consumer %q, so setting or deleting it needs "+
			"the role admin; use another credential", k.Name)
	case k.Owner != caller.Name && role < access.Write:
		return fault.New(fault.Forbidden, "another credential has made the consumer %q, so setting or deleting it "+
			"needs the role write; use that one, or a writer's", k.Name)
	}
	return nil
}

// SetConsumer moves a consumer's cursor to a position or a time, or makes a consumer there.
func (s *Service) SetConsumer(ctx context.Context, caller Caller, request api.SetConsumer) (model.Consumer, error) {
	if err := s.permitOnConsumer(ctx, caller, access.Read, &request.OnConsumer); err != nil {
		return model.Consumer{}, err
	}
	if (request.Position == nil) == request.Since.IsZero() {
		return model.Consumer{}, fault.New(fault.Invalid, "give either a position or a time, as since")
	}
	mutation := mutationFor(caller, "set consumer", 0, request)
	return s.changeConsumer(ctx, caller, request.OnConsumer, mutation,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) error {
			query := request.Query()
			query.Chain, query.Length, query.From = true, new(uint64(1)), request.Cursor()
			if query.From == nil {
				query.Since = new(wire.TimeOf(request.Since))
			}
			plan, err := s.Resolver.AnswerResolve(ctx, e, query)
			if errors.Is(err, fault.Purged) && query.Since != nil {
				// The resolver's advice is a reader's, who may settle for what is left.
				gone := fault.From(err, fault.Purged)
				gone.Message = "some of the messages since that time are gone; give a later time, or a position"
				return gone
			}
			if err != nil {
				return err
			}
			r, err := s.Store.Applied().Recording(plan.Recording)
			if err != nil {
				return err
			}
			if k := c.Consumers.On(r.Channel, r.Stream, request.Name); k != nil {
				if err := mayManage(caller, c, k); err != nil {
					return err
				}
			}
			mutation.Recording = r.ID
			mutation.Consumer = &catalog.ConsumerChange{Name: request.Name, Set: &plan.From}
			return e.Commit(ctx, mutation)
		})
}

// HoldForConsumer makes retention wait for a consumer, or ends that.
func (s *Service) HoldForConsumer(
	ctx context.Context, caller Caller, request api.HoldConsumer,
) (model.Consumer, error) {
	if err := s.permitOnConsumer(ctx, caller, access.Admin, &request.OnConsumer); err != nil {
		return model.Consumer{}, err
	}
	mutation := mutationFor(caller, "hold for consumer", 0, request)
	return s.changeConsumer(ctx, caller, request.OnConsumer, mutation,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) error {
			k, err := rules.ConsumerOf(c, request.OnConsumer)
			if err != nil {
				return err
			}
			mutation.Consumer = &catalog.ConsumerChange{Name: k.Name, ID: k.ID, Hold: new(!request.Release)}
			return e.Commit(ctx, mutation)
		})
}

// DeleteConsumer removes a consumer, and fences its process.
func (s *Service) DeleteConsumer(ctx context.Context, caller Caller, request api.OnConsumer) (api.None, error) {
	if err := s.permitOnConsumer(ctx, caller, access.Read, &request); err != nil {
		return api.None{}, err
	}
	mutation := mutationFor(caller, "delete consumer", 0, request)
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (api.None, error) {
			if _, done, err := c.Repeated(mutation); done || err != nil {
				return api.None{}, err
			}
			k, err := rules.ConsumerOf(c, request)
			if err != nil {
				return api.None{}, err
			}
			if err := mayManage(caller, c, k); err != nil {
				return api.None{}, err
			}
			mutation.Consumer = &catalog.ConsumerChange{Name: k.Name, ID: k.ID, Delete: true}
			return api.None{}, e.Commit(ctx, mutation)
		})
}

// changeConsumer makes a change as the leader, unless its request has taken effect before, and describes the result.
func (s *Service) changeConsumer(
	ctx context.Context, caller Caller, on api.OnConsumer, mutation catalog.Mutation,
	change func(context.Context, *epoch.Epoch, *catalog.Catalog) error,
) (model.Consumer, error) {
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (model.Consumer, error) {
			_, done, err := c.Repeated(mutation)
			if err == nil && !done {
				err = change(ctx, e, c)
			}
			if err != nil {
				return model.Consumer{}, err
			}
			c = s.Plane.Reconciled()
			k, err := rules.ConsumerOf(c, on)
			if errors.Is(err, fault.NotFound) { // it has been deleted since, which no retry would change
				return model.Consumer{Name: on.Name, Channel: on.Channel, State: model.ConsumerIdle}, nil
			}
			if err != nil {
				return model.Consumer{}, errChangedSince(err)
			}
			described, err := s.describeConsumers(ctx, e, caller, c, k)
			if err != nil {
				return model.Consumer{}, errChangedSince(err)
			}
			return described[0], nil
		})
}

// errChangedSince keeps a failure to describe a change from passing for its refusal.
func errChangedSince(cause error) error {
	if errors.Is(cause, fault.OutcomeUnknown) {
		return cause
	}
	return fault.New(fault.OutcomeUnknown, "the change was made, but its result cannot be shown: %v", cause)
}

// warnOfConsumers adds the problems of the consumers that a caller sees. They leave the health as it is, since
// one team's consumer says nothing of the cluster. A status that another member has made may have them already.
func (s *Service) warnOfConsumers(ctx context.Context, caller Caller, status *model.Status) {
	c := s.Plane.Reconciled()
	if c == nil {
		return
	}
	for _, line := range s.Cursors.Problems(ctx, c, func(channel string) bool { return caller.Sees(c, channel) }) {
		if !slices.Contains(status.Problems, line) {
			status.Problems = append(status.Problems, line)
		}
		status.Next = cmp.Or(status.Next, "clusterctl consumers")
	}
}
