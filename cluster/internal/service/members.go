package service

import (
	"context"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Successor names the member that leadership would be handed to.
func (s *Service) Successor(ctx context.Context, caller Caller) (api.Named, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return api.Named{}, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.Named, error) {
		successor, err := e.Successor(ctx)
		return api.Named{Name: successor.ID.Name()}, err
	})
}

// Transfer hands leadership to the named member, or to the best one. It answers once that member leads
// and takes appends.
func (s *Service) Transfer(ctx context.Context, caller Caller, request api.Named) (api.Named, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return api.Named{}, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.Named, error) {
		return s.AnswerTransfer(ctx, e, request)
	})
}

// AnswerTransfer is Transfer on a member's own authority.
func (s *Service) AnswerTransfer(ctx context.Context, e *epoch.Epoch, request api.Named) (api.Named, error) {
	to, err := s.nextLeader(ctx, e, request.Name)
	if err != nil {
		return api.Named{}, err
	}
	chosen := api.Named{Name: to.ID.Name()}
	if to.ID == s.Self.ID() {
		return chosen, e.AwaitAllStarted(ctx)
	}
	if err := e.HandOver(ctx, to); err != nil {
		return api.Named{}, err
	}
	// The caller's context has ended with the epoch. The new leader answers the same request once it
	// has taken over.
	ctx, cancel := context.WithTimeout(s.Self.Life.Context(), epoch.HandoverLimit)
	defer cancel()
	return epoch.AskLeader(ctx, s.Leadership, s.Calls.Transfer, chosen)
}

func (s *Service) nextLeader(ctx context.Context, e *epoch.Epoch, name string) (raftstate.Server, error) {
	if name == "" {
		return e.Successor(ctx)
	}
	named, err := rules.Named(s.Raft.Servers(), name)
	if err == nil && !named.Voter {
		err = fault.New(fault.Conflict, "%s is still a learner; wait until it votes", name)
	}
	return named, err
}

// RemoveMember begins a member's removal, and returns that member.
func (s *Service) RemoveMember(ctx context.Context, caller Caller, request api.Named) (raftstate.Server, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return raftstate.Server{}, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (raftstate.Server, error) {
		return s.Membership.Remove(ctx, e, mutationFor(caller, "remove member", 0, request), request.Name)
	})
}

// ReplaceMember is RemoveMember, with a member that has joined already taking the seat.
func (s *Service) ReplaceMember(ctx context.Context, caller Caller, request api.Named) (raftstate.Server, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return raftstate.Server{}, err
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (raftstate.Server, error) {
		mutation := mutationFor(caller, "replace member", 0, request)
		return s.Membership.Replace(ctx, e, mutation, request.Name, request.With)
	})
}

// Revoke answers once every member that is up refuses a certificate. One that is down learns of it
// with the catalog, and serves nothing current before that.
func (s *Service) Revoke(ctx context.Context, caller Caller, request api.Revoke) (api.None, error) {
	if err := caller.Needs(access.Admin); err != nil {
		return api.None{}, err
	}
	certificate, err := access.ParseLeaf("the request", request.Certificate)
	if err != nil {
		return api.None{}, fault.From(err, fault.Invalid)
	}
	mutation := mutationFor(caller, "revoke", 0, request)
	mutation.Revoke = &catalog.Revocation{
		Key:  access.KeyOf(certificate),
		Name: fmt.Sprintf("%.64s", certificate.Subject.CommonName),
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.None, error) {
		outcome, err := e.Propose(ctx, mutation)
		if err != nil {
			return api.None{}, err
		}
		// A member reports only once it has applied the entry. The caller's context will not do for the
		// wait, since it ends at once if the caller has revoked its own certificate.
		_, _ = s.Calls.GatherReports(e.Context(), s.Raft.Servers(), outcome.Index)
		return api.None{}, nil
	})
}
