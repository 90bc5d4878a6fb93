package monitor

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Status asks every member now, and has rules.Status judge their answers. It needs no leader.
func (m *Monitor) Status(ctx context.Context) (model.Status, error) {
	in, err := m.gather(ctx)
	if err != nil {
		return model.Status{}, err
	}
	leader, led := in.Seats.Find(rules.ConfirmedLeader(in.Seats, in.Reports))
	for _, r := range in.Catalog.Recordings {
		in.Recordings = append(in.Recordings, m.Describe(r, in.Reports[leader.ID].Blocked[r.ID]))
	}
	if led && slices.ContainsFunc(in.Catalog.Recordings, (*catalog.Recording).Replicating) {
		asking, cancel := context.WithTimeout(ctx, peer.Timeout)
		defer cancel()
		in.Sources, _ = m.Calls.SourceViews.Ask(asking, leader, api.None{}) // without them, no lag is shown
	}
	return rules.Status(in), nil
}

// gather asks again if the catalog has moved on meanwhile, so that the reports and the catalog are
// about the same things. On a busy catalog it settles for less after a moment.
func (m *Monitor) gather(ctx context.Context) (rules.StatusInput, error) {
	began := time.Now()
	for {
		askedAt := m.Store.Applied().Index
		seats := m.Raft.Servers()
		found, err := m.Calls.GatherReports(ctx, seats, max(askedAt, 1))
		if err != nil {
			return rules.StatusInput{}, err
		}
		leadersIndex := found.Reports[rules.ConfirmedLeader(seats, found.Reports)].Index
		waiting, cancel := context.WithTimeout(ctx, api.SettleLimit)
		_ = m.Applied.Await(waiting, func() bool { return m.Store.Applied().Index >= leadersIndex })
		cancel()

		c := m.Store.Applied()
		if c.Index == askedAt || time.Since(began) > api.SettleLimit {
			return rules.StatusInput{
				Cluster:  m.Self.Cluster(),
				Catalog:  c,
				Seats:    seats,
				Reports:  found.Reports,
				Took:     found.Took,
				Refusals: found.Refusals,
			}, nil
		}
	}
}
