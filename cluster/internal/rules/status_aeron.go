package rules

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// describeMissingDoors warns of a member that could not take Aeron recordings over. That leaves the cluster healthy,
// or the rolling restart that turns the doors on would wait for ever.
func (s *statusMaker) describeMissingDoors() {
	anyDoor := slices.ContainsFunc(s.out.Members, func(m model.Member) bool { return m.Aeron != "" })
	if !anyDoor || !slices.ContainsFunc(s.in.Catalog.Subscriptions, catalog.Subscription.IsDynamic) {
		return
	}
	for _, m := range s.out.Members {
		if m.State != model.MemberDown && m.Aeron == "" {
			s.problem("restart "+m.Name+" with aeron_listen",
				"%s has no Aeron door, so no dynamic MDC channel is recorded while it leads", m.Name)
		}
	}
}
