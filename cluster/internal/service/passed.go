package service

import (
	"context"
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// An Aeron client talks to one member, and never repeats a request. So that member finds the leader for it, and
// repeats the request until there is an answer. The methods that do so work on any member.

// aeronPatience is how long a stock client waits for an answer.
const aeronPatience = 10 * time.Second

func isWorthRepeating(err error) bool {
	return errors.Is(err, fault.Unavailable) || errors.Is(err, fault.OutcomeUnknown)
}

// persist repeats a try until it succeeds or is refused. If it gives up, its error is fault.OutcomeUnknown
// if any try's was.
func persist[Out any](ctx context.Context, try func() (Out, error)) (Out, error) {
	const longestPause = 50 * time.Millisecond
	began := time.Now()
	var failure error
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		out, err := try()
		if !isWorthRepeating(err) {
			return out, err
		}
		hidesDoubt := errors.Is(failure, fault.OutcomeUnknown) && !errors.Is(err, fault.OutcomeUnknown)
		if !hidesDoubt {
			failure = err
		}
		if time.Since(began) >= aeronPatience || !wait.Sleep(ctx, pause) {
			return out, failure
		}
	}
}

// currentCatalog returns a catalog that reflects every change completed before the call, on any member.
func (s *Service) currentCatalog(ctx context.Context) (*catalog.Catalog, error) {
	index, err := persist(ctx, func() (catalog.Index, error) {
		return epoch.AskLeader(ctx, s.Leadership, s.Calls.Index, api.None{})
	})
	if err != nil {
		return nil, err
	}
	return s.awaitApplied(ctx, func(c *catalog.Catalog) bool { return c.Index >= index })
}

// awaitApplied returns this member's catalog once it meets a condition that it is about to.
func (s *Service) awaitApplied(ctx context.Context, done func(*catalog.Catalog) bool) (*catalog.Catalog, error) {
	ctx, cancel := context.WithTimeout(ctx, aeronPatience)
	defer cancel()
	c, err := s.awaitCatalog(ctx, done)
	if err != nil {
		return nil, fault.New(fault.OutcomeUnknown,
			"the leader has taken the request, but %s has not yet seen its result; see clusterctl status", s.Self.Name)
	}
	return c, nil
}

func (s *Service) awaitCatalog(ctx context.Context, done func(*catalog.Catalog) bool) (c *catalog.Catalog, err error) {
	err = s.Leadership.Applied.Await(ctx, func() bool {
		c = s.Store.Applied()
		return done(c)
	})
	return c, err
}

// AwaitCatalog returns this member's catalog once it has gone past an entry. It works on any member.
func (s *Service) AwaitCatalog(ctx context.Context, caller Caller, after catalog.Index) (*catalog.Catalog, error) {
	if err := caller.Needs(access.Read); err != nil {
		return nil, err
	}
	return s.awaitCatalog(ctx, func(c *catalog.Catalog) bool { return c.Index > after })
}

// checkAeronFormat comes before any call about Aeron, which a leader of format 1 may not even know.
func (s *Service) checkAeronFormat(ctx context.Context) error {
	if s.Store.Applied().Format() >= catalog.Format2 {
		return nil
	}
	c, err := s.currentCatalog(ctx)
	if err != nil {
		return err
	}
	_, err = catalog.Mutation{Aeron: &catalog.AeronChange{}}.Within(c.Format())
	return err
}

// ask puts a question about Aeron to the leader, whichever member that comes to be.
func ask[In, Out any](ctx context.Context, s *Service, call *peer.Call[In, Out], in In) (out Out, err error) {
	if err := s.checkAeronFormat(ctx); err != nil {
		return out, err
	}
	return persist(ctx, func() (Out, error) { return epoch.AskLeader(ctx, s.Leadership, call, in) })
}

// changeCall is a call that has the leader make a change.
type changeCall[Change any] = peer.Call[api.Passed[Change], catalog.Outcome]

// pass has the leader make a caller's change once, and returns when this member's catalog shows it.
func pass[Change any](
	ctx context.Context, s *Service, caller Caller, call *changeCall[Change], id catalog.RecordingID, change Change,
) (catalog.Outcome, error) {
	if err := s.checkAeronFormat(ctx); err != nil {
		return catalog.Outcome{}, err
	}
	request := api.Passed[Change]{
		Once: api.NewOnce(), Caller: caller.Name, Grants: string(caller.Grants), Recording: id, Change: change,
	}
	outcome, err := persist(ctx, func() (catalog.Outcome, error) {
		if _, _, err := s.Leadership.Find(ctx); err != nil {
			return catalog.Outcome{}, err
		}
		request.Term = s.Raft.State().Term
		outcome, err := epoch.AskLeader(ctx, s.Leadership, call, request)
		if errors.Is(err, fault.Unavailable) {
			// It may be only the answer that was lost.
			return outcome, fault.New(fault.OutcomeUnknown, "%v", err)
		}
		return outcome, err
	})
	if err != nil {
		return outcome, err
	}
	_, err = s.awaitApplied(ctx, func(c *catalog.Catalog) bool { return c.Index >= outcome.Index })
	return outcome, err
}

// passedWork makes a change on the leader. It gets a confirmed catalog, and the mutation to complete.
type passedWork func(context.Context, *epoch.Epoch, *catalog.Catalog, catalog.Mutation) (catalog.Outcome, error)

// answerPassed does the work for a passed change, unless an earlier try has.
func answerPassed[Change any](
	ctx context.Context, s *Service, request api.Passed[Change], work passedWork,
) (catalog.Outcome, error) {
	mutation := catalog.Mutation{Request: request.Request, Caller: request.Caller, Recording: request.Recording}
	return leadConfirmed(ctx, s, Caller{Term: &request.Term},
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (catalog.Outcome, error) {
			if earlier, done, err := c.Repeated(mutation); done || err != nil {
				return earlier, err
			}
			// The member that passed it on has checked too, but the recording may have been renamed since.
			if request.Recording != 0 {
				if err := onRecording(request.Recording).judge(senderOf(request), c, access.Write); err != nil {
					return catalog.Outcome{}, err
				}
			}
			return work(ctx, e, c, mutation)
		})
}

// senderOf returns the caller of a passed change. Of one that is not scoped, the role has been checked for good.
func senderOf[Change any](request api.Passed[Change]) Caller {
	if request.Grants == "" {
		return Caller{Caller: access.Caller{Name: request.Caller, Role: access.Member}}
	}
	return Caller{Caller: access.Grants(request.Grants).Holder(request.Caller)}
}
