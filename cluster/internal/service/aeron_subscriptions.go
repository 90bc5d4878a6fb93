package service

import (
	"cmp"
	"context"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// maxProblemText bounds what the catalog keeps of an error that is meant for an Aeron client.
const maxProblemText = 1 << 10

func clipProblem(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxProblemText)], "")
}

// SubscribeAeron has each publisher of a channel and stream recorded from now on. It works on any member.
func (s *Service) SubscribeAeron(
	ctx context.Context, caller Caller, request api.AeronSubscribe,
) (catalog.SubscriptionID, error) {
	if err := caller.NeedsSomewhere(access.Write); err != nil {
		return 0, err
	}
	channel, err := uri.Parse(request.Channel)
	if err != nil {
		return 0, err
	}
	subscription := catalog.Subscription{
		Channel:  request.Channel,
		Stripped: channel.Stripped(),
		Stream:   request.Stream,
		Key:      channel.Key(request.Stream),
		Control:  request.Control,
		Fragile:  fragilityOf(channel),
		Extends:  request.Extends,
		AutoStop: request.AutoStop,
		Asker:    request.Asker,
	}
	change := catalog.AeronChange{Subscribe: &catalog.Subscribe{Subscription: subscription}}
	outcome, err := s.changeAeron(ctx, caller, 0, change)
	return catalog.SubscriptionID(outcome.Index), err
}

// UnsubscribeAeron ends a subscription, and returns once its recordings have stopped. It works on any member.
func (s *Service) UnsubscribeAeron(ctx context.Context, caller Caller, request api.AeronUnsubscribe) error {
	if err := caller.NeedsSomewhere(access.Write); err != nil {
		return err
	}
	which := catalog.Unsubscribe{ID: request.ID}
	if request.Channel != "" {
		channel, err := uri.Parse(request.Channel)
		if err != nil {
			return err
		}
		which = catalog.Unsubscribe{Key: channel.Key(request.Stream)}
	}
	outcome, err := s.changeAeron(ctx, caller, 0, catalog.AeronChange{Unsubscribe: &which})
	if err != nil {
		return err
	}
	ended := catalog.SubscriptionID(outcome.Count)
	_, err = s.awaitApplied(ctx, func(c *catalog.Catalog) bool {
		for range c.Recordings.Received(ended) {
			return false
		}
		return true
	})
	return err
}

// ReportAeron sends an error to the client that made a subscription, on whichever member that client is. It works
// on any member.
func (s *Service) ReportAeron(ctx context.Context, caller Caller, request api.AeronReport) error {
	if err := caller.Needs(access.Write); err != nil {
		return err
	}
	report := catalog.Report{Subscription: request.Subscription, Code: request.Code, Text: clipProblem(request.Text)}
	_, err := s.changeAeron(ctx, caller, 0, catalog.AeronChange{Report: &report})
	return err
}

// AeronSubscriptions lists the recording subscriptions, oldest first. It works on any member.
func (s *Service) AeronSubscriptions(ctx context.Context, caller Caller) ([]catalog.Subscription, error) {
	c, err := s.catalogFor(ctx, caller)
	if err != nil {
		return nil, err
	}
	return caller.subscriptionsIn(c), nil
}

// DescribeAeronSubscriptions is AeronSubscriptions for an operator.
func (s *Service) DescribeAeronSubscriptions(ctx context.Context, caller Caller) ([]model.AeronSubscription, error) {
	c, err := s.catalogFor(ctx, caller)
	if err != nil {
		return nil, err
	}
	subscriptions := caller.subscriptionsIn(c)
	described := make([]model.AeronSubscription, len(subscriptions))
	for i, subscription := range subscriptions {
		recordings := []catalog.RecordingID{}
		for r := range c.Recordings.Received(subscription.ID) {
			if caller.Sees(c, r.Channel) {
				recordings = append(recordings, r.ID)
			}
		}
		described[i] = model.AeronSubscription{
			ID:         subscription.ID,
			Channel:    subscription.Channel,
			Stream:     subscription.Stream,
			Recordings: recordings,
			Fragile:    subscription.Fragile,
		}
	}
	return described, nil
}

// EndAeronSubscription is UnsubscribeAeron for an operator. One that is gone is no error, so it can be repeated.
func (s *Service) EndAeronSubscription(
	ctx context.Context, caller Caller, request api.EndAeronSubscription,
) (api.None, error) {
	if err := caller.NeedsSomewhere(access.Write); err != nil {
		return api.None{}, err
	}
	if request.ID == 0 {
		return api.None{}, fault.New(fault.Invalid, "give the id of a subscription")
	}
	err := s.UnsubscribeAeron(ctx, caller, api.AeronUnsubscribe{ID: request.ID})
	if control.CodeOf(err) == control.UnknownSubscription {
		return api.None{}, nil
	}
	return api.None{}, err
}

func (s *Service) changeAeron(
	ctx context.Context, caller Caller, id catalog.RecordingID, change catalog.AeronChange,
) (catalog.Outcome, error) {
	return pass(ctx, s, caller, s.Calls.AeronChange, id, change)
}

// AnswerAeronChange commits a change that the catalog judges, once the leader has added what only it knows.
func (s *Service) AnswerAeronChange(
	ctx context.Context, request api.Passed[catalog.AeronChange],
) (catalog.Outcome, error) {
	return answerPassed(ctx, s, request,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog, m catalog.Mutation) (catalog.Outcome, error) {
			m.Aeron = &request.Change
			var err error
			switch {
			case m.Aeron.Subscribe != nil:
				subscribe := *m.Aeron.Subscribe
				subscribe.Name = nameOfAeronChannel(subscribe.Channel, s.Settings.MaxChannelSize)
				subscribe.MaxActive = s.Settings.MaxRecordings
				m.Aeron.Subscribe = &subscribe
				err = cmp.Or(maySubscribe(senderOf(request), c, subscribe.Subscription), s.Plane.CheckRoom(ctx))
			case m.Aeron.Unsubscribe != nil:
				err = mayUnsubscribe(senderOf(request), c, *m.Aeron.Unsubscribe)
			case m.Aeron.Tail != nil:
				// A tail can be repeated, and many may come. Their ids would push others' out of the catalog.
				m.Request = ""
				err = checkTail(ctx, e, c, m.Recording, *m.Aeron.Tail)
			}
			if err != nil {
				return catalog.Outcome{}, err
			}
			return e.Propose(ctx, m)
		})
}
