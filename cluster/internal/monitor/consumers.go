package monitor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/cursors"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// mostConsumerSeries bounds the consumers that have series of their own, since users decide how many there are.
const mostConsumerSeries = 1000

// collectConsumers counts on a primary's leader alone, which knows who is running.
func (m *Monitor) collectConsumers(s scrape, viewer access.Caller) {
	var consumers []model.Consumer
	if c := m.Plane.Reconciled(); c != nil && m.Leadership.Current() != nil && c.Site.TakesWrites() {
		ctx, cancel := context.WithTimeout(m.Self.Life.Context(), cursors.Glance)
		defer cancel()
		hidden := func(k *catalog.Consumer) bool { return viewer.Scoped() && !viewer.Sees(c, k.Channel) }
		consumers = m.Cursors.Describe(ctx, c, slices.DeleteFunc(slices.Collect(c.Consumers.All()), hidden))
	}
	inState := map[model.ConsumerState]float64{
		model.ConsumerRunning: 0, model.ConsumerIdle: 0, model.ConsumerOvertaken: 0, model.ConsumerCut: 0,
	}
	atRisk := 0.0
	for _, k := range consumers {
		inState[k.State]++
		atRisk += oneIf(k.AtRisk)
	}
	for state, count := range inState {
		s.gauge("consumers", "Named cursors. Only the leader counts them.", count, "state", string(state))
	}
	s.gauge("consumers_at_risk", "Consumers that retention will soon overtake. Only the leader counts them.", atRisk)

	slices.SortStableFunc(consumers, func(a, b model.Consumer) int {
		return cmp.Or(cmp.Compare(b.AgeSeconds, a.AgeSeconds), cmp.Compare(b.Lag, a.Lag))
	})
	for _, k := range consumers[:min(len(consumers), mostConsumerSeries)] {
		labels := []string{"channel", k.Channel, "stream", fmt.Sprint(k.Stream), "consumer", k.Name}
		s.gauge("consumer_lag_messages", "On the leader, messages that a consumer has not committed.",
			float64(k.Lag), labels...)
		if k.Lag == 0 || !k.OldestUnread.IsZero() {
			s.gauge("consumer_lag_seconds", "On the leader, the age of the oldest of those messages.",
				k.AgeSeconds, labels...)
		}
	}
}
