package service

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// receiverCheckEvery also gives a new leader time to begin receiving before it is asked.
const receiverCheckEvery = time.Second

// CheckAeronReceivers is a leader's duty. Only the leader receives dynamic MDC, so if it cannot, as when it has no
// door, publishers wait while the cluster seems well. This tells their clients once, and status for as long as it
// lasts. It looks only at the subscriptions that the leader inherits, since a new one would have been refused.
func (s *Service) CheckAeronReceivers(e *epoch.Epoch) {
	defer s.Monitor.SetAeronTrouble("")
	ctx := e.Context()
	var unchecked []catalog.SubscriptionID
	for _, subscription := range s.Store.Applied().Subscriptions {
		if subscription.IsDynamic() {
			unchecked = append(unchecked, subscription.ID)
		}
	}

	told := map[catalog.SubscriptionID]bool{}
	for len(unchecked) > 0 && wait.Sleep(ctx, receiverCheckEvery) {
		trouble := ""
		unchecked = slices.DeleteFunc(unchecked, func(id catalog.SubscriptionID) (settled bool) {
			refusal := s.whyUnreceived(ctx, id)
			if refusal == nil || isWorthRepeating(refusal) {
				return refusal == nil
			}
			if !told[id] {
				told[id] = s.reportUnreceived(e, id, refusal) == nil
			}
			if trouble == "" {
				trouble = standstillOf(s.Store.Applied(), id, refusal)
			}
			return false
		})
		s.Monitor.SetAeronTrouble(trouble)
	}
}

// whyUnreceived returns nil if this member receives a subscription, or that has ended.
func (s *Service) whyUnreceived(ctx context.Context, id catalog.SubscriptionID) error {
	if _, exists := s.Store.Applied().Subscription(id); !exists {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, peer.Timeout)
	defer cancel()
	if _, err := s.Calls.AeronReceive.Answer(ctx, id); err != nil {
		return fault.From(err, fault.Unavailable)
	}
	return nil
}

func (s *Service) reportUnreceived(e *epoch.Epoch, id catalog.SubscriptionID, refusal error) error {
	text := fmt.Sprintf("nothing is recorded for subscription %d while %s leads: %v", id, s.Self.Name, refusal)
	report := catalog.Report{Subscription: id, Text: clipProblem(text)}
	return e.Commit(e.Context(), catalog.Mutation{Aeron: &catalog.AeronChange{Report: &report}})
}

// standstillOf is empty for a subscription with no recording. Only an Aeron client could end that one, so it would
// degrade a cluster whose doors have been turned off for good.
func standstillOf(c *catalog.Catalog, id catalog.SubscriptionID, refusal error) string {
	for r := range c.Recordings.Received(id) {
		return fmt.Sprintf("leads and cannot receive from Aeron publishers, so recording %d stands still: %v",
			r.ID, refusal)
	}
	return ""
}
