package client

import (
	"context"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/transport"
)

// commitGathering is how long a commit waits for company, if the client has others on their way.
const commitGathering = 100 * time.Millisecond

// sharedCommits lets the consumers of one client share requests. With one each, a thousand of them would open
// a thousand connections whenever the leader is slow, and so slow it further.
type sharedCommits struct {
	mu         sync.Mutex
	gathering  *commitRound
	unanswered int // rounds, that one included
}

// commitRound is the commits of one request.
type commitRound struct {
	commits []api.CommitConsumer
	done    chan struct{}
	// These are set before done is closed.
	results []api.CommitResult
	err     error
}

// commitConsumer sends a commit, together with those of the client's other consumers.
func (c *Client) commitConsumer(ctx context.Context, commit api.CommitConsumer) (api.OpenedConsumer, error) {
	if transport.HasHeader(ctx) {
		// A member speaks for many callers through one client, and a request can name only one.
		return post[api.OpenedConsumer](ctx, c, api.CommitConsumerPath, commit)
	}
	round, place := c.joinCommitRound(commit)
	select {
	case <-round.done:
	case <-ctx.Done():
		return api.OpenedConsumer{}, outcomeUnknown(context.Cause(ctx))
	}
	if round.err != nil {
		return api.OpenedConsumer{}, round.err
	}
	result := round.results[place]
	if result.Error != nil && result.Error.Code == ErrStandby {
		// Only a request that is refused as a whole is taken to another site.
		return post[api.OpenedConsumer](ctx, c, api.CommitConsumerPath, commit)
	}
	if result.Error != nil {
		return api.OpenedConsumer{}, result.Error
	}
	return result.Consumer, nil
}

func (c *Client) joinCommitRound(commit api.CommitConsumer) (round *commitRound, place int) {
	s := &c.commits
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gathering == nil || len(s.gathering.commits) == api.MostCommits {
		s.gathering = &commitRound{done: make(chan struct{})}
		crowded := s.unanswered > 0
		s.unanswered++
		go c.sendCommitRound(s.gathering, crowded)
	}
	round = s.gathering
	round.commits = append(round.commits, commit)
	return round, len(round.commits) - 1
}

// sendCommitRound works for as long as the client is open, since any one of the round's callers may give up.
func (c *Client) sendCommitRound(round *commitRound, crowded bool) {
	s, ctx := &c.commits, c.directory.ctx
	if crowded {
		wait.Sleep(ctx, commitGathering)
	}
	s.mu.Lock()
	if s.gathering == round {
		s.gathering = nil
	}
	s.mu.Unlock()

	request := api.CommitConsumers{Commits: round.commits}
	round.results, round.err = post[[]api.CommitResult](ctx, c, api.CommitConsumersPath, request)
	if round.err == nil && len(round.results) != len(round.commits) {
		round.err = fault.New(fault.OutcomeUnknown, "the leader has answered %d of %d commits; commit again",
			len(round.results), len(round.commits))
	}

	s.mu.Lock()
	s.unanswered--
	s.mu.Unlock()
	close(round.done)
}
