package service

import (
	"cmp"
	"context"
	"errors"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// OpenConsumer begins a new generation of a consumer, or makes one, and returns its cursor.
func (s *Service) OpenConsumer(
	ctx context.Context, caller Caller, request api.OpenConsumer,
) (api.OpenedConsumer, error) {
	err := cmp.Or(s.permitOnConsumer(ctx, caller, access.Read, &request.OnConsumer), checkPlace(request.Place))
	if err != nil {
		return api.OpenedConsumer{}, err
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (api.OpenedConsumer, error) {
			mutation := mutationFor(caller, "open consumer", 0, request)
			outcome, done, err := c.Repeated(mutation)
			if err == nil && !done {
				outcome, err = s.proposeOpening(ctx, e, c, request, mutation)
			}
			if err != nil {
				return api.OpenedConsumer{}, err
			}
			c = s.Store.Applied()
			k := c.Consumers.Opened(outcome.Index)
			if k == nil {
				return api.OpenedConsumer{}, catalog.ErrFencedConsumer(request.Name)
			}
			s.Cursors.Hear(k, caller.Address)
			return describeOpened(c, k), nil
		})
}

func (s *Service) proposeOpening(
	ctx context.Context, e *epoch.Epoch, c *catalog.Catalog, request api.OpenConsumer, mutation catalog.Mutation,
) (catalog.Outcome, error) {
	r, err := rules.RecordingOf(c, request.Query())
	if err != nil {
		// If the whole channel was purged under a consumer, that is what its process must hear.
		if orphan, missing := rules.ConsumerOf(c, request.OnConsumer); missing == nil {
			err = cmp.Or(c.CheckConsumer(orphan), err)
		}
		return catalog.Outcome{}, err
	}
	if from := request.Cursor(); from != nil {
		query := request.Query()
		query.From = from
		if k := c.Consumers.On(r.Channel, r.Stream, request.Name); k != nil {
			if c.NewestOfChain(k.Chain) == nil {
				return catalog.Outcome{}, c.CheckConsumer(k)
			}
			query = api.ReplayQuery{Recording: k.Chain, AllDays: true, From: from}
		}
		if _, err := s.Resolver.AnswerResolve(ctx, e, query); err != nil {
			return catalog.Outcome{}, err
		}
	}
	mutation.Recording = r.ID
	mutation.Consumer = &catalog.ConsumerChange{
		Name: request.Name,
		Open: &catalog.OpenConsumer{ByName: request.Channel != "", From: request.Cursor(), After: request.After},
	}
	return e.Propose(ctx, mutation)
}

func checkPlace(place api.Place) error {
	if place.Position == nil && place.Span != 0 {
		return fault.New(fault.Invalid, "span goes with position; give both")
	}
	return nil
}

func describeOpened(c *catalog.Catalog, k *catalog.Consumer) api.OpenedConsumer {
	out := api.OpenedConsumer{
		Name: k.Name, Generation: k.Generation, Channel: k.Channel, Stream: k.Stream,
		Chain: k.Chain, Position: k.Cursor.Position, Span: k.Cursor.Span,
	}
	if newest := c.NewestOfChain(k.Chain); newest != nil && c.ChainAfter(newest) != nil {
		out.ReopenAt = &newest.Stop
	}
	return out
}

// CommitConsumer moves a consumer's cursor forward, and returns once a majority has that. Without a position it
// only checks that the caller's generation goes on, and asks no other member.
func (s *Service) CommitConsumer(
	ctx context.Context, caller Caller, request api.CommitConsumer,
) (api.OpenedConsumer, error) {
	err := cmp.Or(caller.NeedsSomewhere(access.Read), catalog.CheckConsumerName(request.Name), checkPlace(request.Place))
	if err != nil {
		return api.OpenedConsumer{}, err
	}
	if request.Generation == 0 {
		return api.OpenedConsumer{}, fault.New(fault.Invalid, "give the generation that opening the consumer returned")
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.OpenedConsumer, error) {
		c := s.Store.Applied()
		if request.Generation > c.Index { // a deposed leader has not heard of what its successor has opened
			if c, err = e.Confirm(ctx); err != nil {
				return api.OpenedConsumer{}, err
			}
		}
		k, err := openedBy(caller, c, request)
		// A standby may not have heard of the generation yet, and must not call it fenced.
		if err := cmp.Or(c.Site.CheckTakesWrites(), err); err != nil {
			return api.OpenedConsumer{}, err
		}
		s.Cursors.Hear(k, caller.Address)
		if request.Close {
			defer s.Cursors.HearLast(k)
		}
		if request.Position == nil {
			return describeOpened(c, k), nil
		}
		return s.commitCursor(ctx, e, caller, c, k, request)
	})
}

// openedBy returns the consumer whose generation a request names. One of another team's is as good as fenced.
func openedBy(caller Caller, c *catalog.Catalog, request api.CommitConsumer) (*catalog.Consumer, error) {
	k := c.Consumers.Opened(request.Generation)
	if k == nil || k.Name != request.Name || !caller.Sees(c, k.Channel) {
		return nil, c.ErrGenerationOver(request.Name, request.Generation)
	}
	return k, nil
}

func (s *Service) commitCursor(
	ctx context.Context, e *epoch.Epoch, caller Caller, c *catalog.Catalog, k *catalog.Consumer,
	request api.CommitConsumer,
) (api.OpenedConsumer, error) {
	cursor, err := s.checkCommit(ctx, e, c, k, *request.Cursor())
	if errors.Is(err, fault.OutOfRange) || errors.Is(err, fault.Lost) {
		// The process may have read from a later leader, of whose messages a deposed one knows nothing.
		_, unconfirmed := e.Confirm(ctx)
		err = cmp.Or(unconfirmed, err)
	}
	if err != nil {
		return api.OpenedConsumer{}, err
	}
	if err := s.Cursors.Commit(ctx, e, catalog.Commit{Generation: k.Generation, Cursor: cursor}); err != nil {
		return api.OpenedConsumer{}, err
	}
	c = s.Store.Applied()
	k, err = openedBy(caller, c, request)
	if err != nil {
		return api.OpenedConsumer{}, err
	}
	if k.Cursor.Position < cursor.Position {
		_, refusal := c.CheckCommit(k, cursor)
		return api.OpenedConsumer{}, cmp.Or(refusal, error(epoch.ErrEnded))
	}
	return describeOpened(c, k), nil
}

// checkCommit adds the one thing that the catalog cannot judge: that the messages are committed.
func (s *Service) checkCommit(
	ctx context.Context, e *epoch.Epoch, c *catalog.Catalog, k *catalog.Consumer, to catalog.Cursor,
) (catalog.Cursor, error) {
	cursor, err := c.CheckCommit(k, to)
	if err != nil {
		return cursor, err
	}
	day := c.NewestOfChain(k.Chain)
	for to.Position > s.Cursors.End(day) {
		// The day may be waiting for its takeover, or have rolled since c.
		if day, err = e.Usable(ctx, day.ID); err != nil {
			return cursor, err
		}
		if end := s.Cursors.End(day); to.Position > end && !day.Rolled() {
			return cursor, catalog.ErrCommitBeyond(k, to.Position, end)
		}
		day = s.Store.Applied().NewestDay(day)
	}
	return cursor, nil
}

// ResumeConsumer is OpenReader for a consumer, in the generation that the options name. Any member answers.
func (s *Service) ResumeConsumer(
	ctx context.Context, caller Caller, name client.Name, consumer string, options client.ConsumeOptions,
) (*client.Consumer, error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return nil, err
	}
	resumed, err := s.Own.Consume(peer.OnBehalfOf(ctx, caller.Caller), name, consumer, options)
	if err != nil {
		return nil, fault.From(err, fault.Unavailable)
	}
	return resumed, nil
}
