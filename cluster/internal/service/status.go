package service

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/monitor"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Hello says what this member knows of its cluster, without asking anyone. Given a term, it waits a
// moment for a leader of a later one. Any member answers.
func (s *Service) Hello(_ context.Context, caller Caller, after *raftstate.Term) (api.Hello, error) {
	const pollLimit = 100 * time.Millisecond
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return api.Hello{}, err
	}
	if after != nil {
		s.awaitLeaderAfter(*after, pollLimit)
	}
	state := s.Raft.State()
	hello := s.Self.Hello()
	site := s.Store.Applied().Site
	hello.Site = site.Of(hello.Cluster)
	if site.Rejoining {
		hello.Site.Role = catalog.SiteFenced // it still has messages that are not the history
	}
	hello.Term = state.Term
	hello.Leader = state.Leader.ID
	hello.Members = append(hello.Members, s.Raft.Servers()...)
	return hello, nil
}

func (s *Service) awaitLeaderAfter(term raftstate.Term, limit time.Duration) {
	timeout := time.After(limit)
	for {
		changed := s.Raft.Changed()
		state := s.Raft.State()
		if state.Leader.ID != "" && state.Term > term {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			return
		}
	}
}

// Status says how the cluster is. Any member answers, with or without a leader.
func (s *Service) Status(ctx context.Context, caller Caller) (model.Status, error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return model.Status{}, err
	}
	status, err := s.Monitor.Status(ctx, caller.Caller)
	// Consumers run at the primary, and only there can anything be done about them.
	if err == nil && s.Store.Applied().Site.TakesWrites() {
		s.warnOfConsumers(ctx, caller, &status)
	}
	return status, err
}

// Activity returns the running totals that the status page charts. They cover every channel.
func (s *Service) Activity(ctx context.Context, caller Caller) (monitor.Activity, error) {
	if err := caller.Needs(access.Read); err != nil {
		return monitor.Activity{}, err
	}
	return lead(ctx, s, caller, func(_ context.Context, e *epoch.Epoch) (monitor.Activity, error) {
		return s.Monitor.Activity(e)
	})
}
