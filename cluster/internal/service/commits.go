package service

import (
	"context"
	"sync"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// CommitConsumers is CommitConsumer for several, with a result for each in order. It fails as a whole if any is
// left undecided, since all of them are safe to repeat.
func (s *Service) CommitConsumers(
	ctx context.Context, caller Caller, request api.CommitConsumers,
) ([]api.CommitResult, error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return nil, err
	}
	if len(request.Commits) > api.MostCommits {
		return nil, fault.New(fault.TooLarge, "a request takes at most %d commits; send them in parts", api.MostCommits)
	}
	results := make([]api.CommitResult, len(request.Commits))
	var committing sync.WaitGroup // side by side, so that they share a catalog entry
	for i, commit := range request.Commits {
		committing.Go(func() {
			consumer, err := s.CommitConsumer(ctx, caller, commit)
			if err != nil {
				results[i].Error = fault.From(err, fault.OutcomeUnknown)
				return
			}
			results[i].Consumer = consumer
		})
	}
	committing.Wait()
	for _, result := range results {
		refusal := result.Error
		if refusal != nil && (refusal.Code == fault.Unavailable || refusal.Code == fault.OutcomeUnknown) {
			return nil, fault.New(fault.OutcomeUnknown, "some commits may not have been made; send all again: %v", refusal)
		}
	}
	return results, nil
}
