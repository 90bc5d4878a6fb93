package service

import (
	"cmp"
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// This file has what operators ask of a site. standby_source.go has what its standbys ask.

// Site says whether the cluster takes writes, which standbys it has, or how far it is behind its source.
func (s *Service) Site(ctx context.Context, caller Caller) (model.Site, error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return model.Site{}, err
	}
	return leadConfirmed(ctx, s, caller, func(_ context.Context, _ *epoch.Epoch, c *catalog.Catalog) (model.Site, error) {
		return s.describeSite(caller, c), nil
	})
}

func (s *Service) describeSite(caller Caller, c *catalog.Catalog) model.Site {
	var sees rules.Sight
	if caller.Scoped() {
		sees = func(channel string) bool { return caller.Sees(c, channel) }
	}
	return rules.SiteAsSeen(s.Mirror.Site(c), s.Clock.Now().Std(), sees)
}

// changeSite has an admin's change made, unless its request has taken effect already, and describes the result.
func (s *Service) changeSite(
	ctx context.Context, caller Caller, mutation catalog.Mutation, change func(context.Context, *epoch.Epoch) error,
) (model.Site, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return model.Site{}, err
	}
	return leadConfirmed(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (model.Site, error) {
		_, done, err := c.Repeated(mutation)
		if err == nil && !done {
			err = change(ctx, e)
		}
		if err != nil {
			return model.Site{}, err
		}
		return s.describeSite(caller, s.Store.Applied()), nil
	})
}

// commitToSite is changeSite for a change that the catalog alone judges.
func (s *Service) commitToSite(
	ctx context.Context, caller Caller, mutation catalog.Mutation, change catalog.SiteChange,
) (model.Site, error) {
	mutation.Site = &change
	return s.changeSite(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch) error {
		return e.Commit(ctx, mutation)
	})
}

// StartStandby makes the cluster follow all of another.
func (s *Service) StartStandby(ctx context.Context, caller Caller, request api.StartStandby) (model.Site, error) {
	mutation := mutationFor(caller, "start a standby", 0, request)
	return s.changeSite(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch) error {
		return s.Mirror.Follow(ctx, e, mutation, request)
	})
}

// CatchUpStandby has a standby follow now the changes that it is delaying.
func (s *Service) CatchUpStandby(ctx context.Context, caller Caller, request api.Once) (model.Site, error) {
	return s.commitToSite(ctx, caller, mutationFor(caller, "catch up", 0, request), catalog.SiteChange{Waive: true})
}

// ForgetStandby ends the wait for a standby or a former source that is gone for good.
func (s *Service) ForgetStandby(ctx context.Context, caller Caller, request api.ForgetStandby) (model.Site, error) {
	if err := cmp.Or(caller.Needs(access.Admin), checkName("a cluster's", string(request.Cluster), 64)); err != nil {
		return model.Site{}, err
	}
	mutation := mutationFor(caller, "forget a standby", 0, request)
	return s.commitToSite(ctx, caller, mutation, catalog.SiteChange{Forget: request.Cluster})
}

// Promote makes a standby the primary.
func (s *Service) Promote(ctx context.Context, caller Caller, request api.Promote) (model.Promotion, error) {
	mutation := mutationFor(caller, "promote", 0, request)
	return s.promote(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch) error {
		if request.Force {
			return s.Mirror.PromoteByForce(ctx, e, mutation, false)
		}
		return s.switchOver(ctx, e, mutation)
	})
}

// StopStandby makes a standby a primary that has nothing to do with its source.
func (s *Service) StopStandby(ctx context.Context, caller Caller, request api.Once) (model.Promotion, error) {
	mutation := mutationFor(caller, "stop a standby", 0, request)
	return s.promote(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch) error {
		return s.Mirror.PromoteByForce(ctx, e, mutation, true)
	})
}

func (s *Service) promote(
	ctx context.Context, caller Caller, mutation catalog.Mutation, takeOver func(context.Context, *epoch.Epoch) error,
) (model.Promotion, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return model.Promotion{}, err
	}
	return leadConfirmed(paced(ctx, caller), s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (model.Promotion, error) {
			isRetry := mutation.Request != "" && mutation.Request == c.Site.Promoted.Request
			var err error
			switch {
			case !c.Site.TakesWrites():
				err = takeOver(ctx, e)
			case !isRetry:
				err = c.Site.CheckIsStandby()
			}
			if err != nil {
				return model.Promotion{}, err
			}
			return describePromotion(s.Store.Applied()), nil
		})
}

// switchOver begins a planned switch, and waits until this site is the primary. It heeds epoch.InTurns.
func (s *Service) switchOver(ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation) error {
	site := s.Store.Applied().Site
	if err := site.CheckIsStandby(); err != nil {
		return err
	}
	if isNew := mutation.Request == "" || mutation.Request != site.Promoted.Request; isNew {
		if err := s.awaitReadyToSwitch(ctx); err != nil {
			return err
		}
		// The request's id goes into the switch, where no outcome from the source can take its place.
		begin := catalog.SiteChange{Switch: &catalog.Switch{Request: mutation.Request}}
		if err := e.Commit(ctx, catalog.Mutation{Caller: mutation.Caller, Site: &begin}); err != nil {
			return err
		}
	}
	if epoch.IsInTurns(ctx) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, epoch.CopyTurn)
		defer cancel()
	}
	err := s.Plane.Changed.Await(ctx, func() bool {
		site = s.Plane.Reconciled().Site
		return site.Refusal != "" || site.Role != catalog.SiteStandby
	})
	switch {
	case err != nil:
		return fault.New(fault.OutcomeUnknown,
			"the switch is under way, and goes on by itself; \"clusterctl standby status\" shows how far it is")
	case site.Refusal != "":
		return fault.New(fault.Conflict, "nothing was switched: %s", site.Refusal)
	}
	return nil
}

// awaitReadyToSwitch gives a standby that has just begun, or has a new leader, a moment to reach its source.
func (s *Service) awaitReadyToSwitch(ctx context.Context) error {
	const lookEvery = 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, epoch.CopyTurn)
	defer cancel()
	for {
		err := s.Mirror.CheckReadyToSwitch(s.Store.Applied())
		if err == nil || !wait.Sleep(ctx, lookEvery) {
			return err
		}
	}
}

func describePromotion(c *catalog.Catalog) model.Promotion {
	promoted := c.Site.Promoted
	promotion := model.Promotion{
		Generation: c.Site.Generation, Forced: promoted.Forced, Lag: promoted.Lag, Delayed: promoted.Delayed,
		Ends: []model.RecordingEnd{},
	}
	for _, end := range c.PromotedEnds() {
		r := c.Recordings.Get(end.Recording)
		promotion.Ends = append(promotion.Ends,
			model.RecordingEnd{Recording: r.ID, Channel: r.Channel, Stream: r.Stream, End: end.At})
	}
	return promotion
}
