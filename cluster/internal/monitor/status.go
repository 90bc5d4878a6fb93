package monitor

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Status asks every member now, and has rules.Status judge their answers. It needs no leader.
//
// A member that has been removed runs on until it finds that out. It refuses meanwhile, since it has
// heard of no change since, and would show the cluster as it was.
func (m *Monitor) Status(ctx context.Context, viewer access.Caller) (model.Status, error) {
	in, err := m.gather(ctx)
	if err != nil {
		return model.Status{}, err
	}
	// A member whose catalog is stuck, as with a hung disk, would judge the reports against the past.
	if better, exists := rules.BetterInformed(in); exists {
		return m.statusFrom(peer.OnBehalfOf(ctx, viewer), better)
	}
	if viewer.Scoped() {
		in.Sees = func(channel string) bool { return viewer.Sees(in.Catalog, channel) }
	}
	in.Site = m.site(in.Catalog)
	for _, r := range rules.ShownInStatus(in.Catalog, in.Reports) {
		in.Recordings = append(in.Recordings, m.Describe(r, in.Reports[in.Leader.ID].Blocked[r.ID]))
	}
	if in.Leader.ID != "" && in.Catalog.Recordings.Count(catalog.IsReplicating) > 0 {
		asking, cancel := context.WithTimeout(ctx, peer.Timeout)
		defer cancel()
		in.Sources, _ = m.Calls.SourceViews.Ask(asking, in.Leader, api.None{}) // without them, no lag is shown
	}
	return rules.Status(in), nil
}

func (m *Monitor) statusFrom(ctx context.Context, member raftstate.Server) (model.Status, error) {
	const limit = 2 * peer.Timeout // it gives its own peers half of that
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	status, err := m.Self.AskStatus(ctx, member)
	if err != nil {
		return model.Status{}, fault.New(fault.Unavailable,
			"%s is behind, and %s gave no status (%v); ask another member", m.Self.Name, member.ID.Name(), err)
	}
	return status, nil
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
		leader, _ := seats.Find(rules.ConfirmedLeader(seats, found.Reports))
		newest := found.Reports.NewestIndex()
		waiting, cancel := context.WithTimeout(ctx, api.SettleLimit)
		_ = m.Applied.Await(waiting, func() bool { return m.Store.Applied().Index >= newest })
		cancel()

		c := m.Store.Applied()
		leftBehind := c.Index < found.Reports[leader.ID].Index
		if found.Disowned || leftBehind && m.unseatedBy(ctx, leader) {
			return rules.StatusInput{}, fault.New(fault.Unavailable,
				"%s has been removed from the cluster; ask another member", m.Self.Name)
		}
		// A removed member may find out and begin to exit just now, which cuts the wait and that check short.
		if err := m.Self.CutShort(ctx); err != nil {
			return rules.StatusInput{}, err
		}
		if c.Index == askedAt || time.Since(began) > api.SettleLimit {
			return rules.StatusInput{
				Cluster:  m.Self.Cluster(),
				Now:      m.Clock.Now(),
				Catalog:  c,
				Seats:    seats,
				Reports:  found.Reports,
				Leader:   leader,
				Took:     found.Took,
				Refusals: found.Refusals,
			}, nil
		}
	}
}

// unseatedBy reports whether the leader lists the members, and this one is not among them.
func (m *Monitor) unseatedBy(ctx context.Context, leader raftstate.Server) bool {
	ctx, cancel := context.WithTimeout(ctx, peer.Timeout)
	defer cancel()
	hello, err := m.Self.Greet(ctx, m.Self.Target(leader))
	return err == nil && len(hello.Members) > 0 && !hello.Members.Has(m.Self.ID())
}
