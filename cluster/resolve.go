package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// resolveQuery turns a reader's query into exact positions. Only a confirmed leader knows what the
// recordings are and where they end, so a member answers by itself only for a reader that accepts that.
func (m *member) resolveQuery(ctx context.Context, query api.ReplayQuery) (plan api.ReplayPlan, err error) {
	const patience = 3 * leaderWait / 2
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ok := true; ok; ok = wait.Sleep(asking, 20*time.Millisecond) {
		plan, err = m.askLeaderToResolve(asking, query)
		if errors.Is(err, fault.Blocked) {
			break
		}
		if !errors.Is(err, fault.Unavailable) && !errors.Is(err, fault.OutcomeUnknown) && !errors.Is(err, fault.WrongTarget) {
			return plan, err
		}
	}
	if errors.Is(err, fault.Blocked) && m.awaitLeadersCatalog(asking) == nil {
		if known, bounded := m.resolveBlocked(asking, query); bounded {
			return known, nil
		}
	}
	if !query.Stale || m.plane.Reconciled() == nil {
		return plan, fmt.Errorf("%w; --stale reads what a member has, which may be out of date", err)
	}
	plan, err = m.planAlone(m.plane.Reconciled(), query)
	plan.Unconfirmed = true
	return plan, err
}

// askLeaderToResolve sends a leader that reads only format 1 none of the fields that it would refuse.
// Its answer has no tag, which tells the client that they were not heeded.
func (m *member) askLeaderToResolve(ctx context.Context, query api.ReplayQuery) (api.ReplayPlan, error) {
	if m.store.Applied().Format() == catalog.Format1 {
		e, leader, err := m.findLeader(ctx)
		if err != nil {
			return api.ReplayPlan{}, err
		}
		if e == nil {
			hello, err := m.greet(ctx, leader)
			if err != nil {
				return api.ReplayPlan{}, fault.From(err, fault.Unavailable)
			}
			if hello.MaxFormat == 0 {
				query.Stream, query.Unambiguous, query.Chain, query.AllowPurged, query.Stale = nil, false, false, false, false
			}
		}
	}
	return askLeader[api.ReplayPlan](ctx, m, api.ResolvePath, query)
}

// resolveBlocked serves a blocked recording as far as no loss can reach: its end is in doubt, but not
// what the leader's catalog shows to be committed.
func (m *member) resolveBlocked(ctx context.Context, query api.ReplayQuery) (plan api.ReplayPlan, bounded bool) {
	c, err := m.plane.Await(ctx, m.store.Applied().Index)
	if err != nil {
		return plan, false
	}
	if plan, err = m.planAlone(c, query); err != nil {
		return plan, false
	}
	var count uint64
	for _, part := range append(plan.Then, plan.ReplayRange) {
		count += uint64(part.Until - part.From.Position)
	}
	return plan, query.Follow || query.Length != nil && count == *query.Length
}

// planAlone answers a query from this member's own files.
func (m *member) planAlone(c *catalog.Catalog, query api.ReplayQuery) (api.ReplayPlan, error) {
	return planReplay(c, query, func(r *catalog.Recording) (subject, error) {
		s, err := m.plane.Replica(r.ID)
		if err != nil {
			return subject{}, err
		}
		locate := func(t batch.Time) (api.Located, error) { return m.locateAlone(r, t) }
		return subject{recording: r, asOf: c.Index, end: m.present(r, "").End, log: s.Log(), locate: locate, newest: m.store.Applied}, nil
	})
}

func (e *epoch) resolve(request *http.Request, query api.ReplayQuery) (api.ReplayPlan, error) {
	ctx := request.Context()
	c, err := e.confirm(ctx)
	if err != nil {
		return api.ReplayPlan{}, err
	}
	return planReplay(c, query, func(r *catalog.Recording) (subject, error) { return e.subject(ctx, r.ID, query.ByTime()) })
}

// subject opens a recording for a replay. Only a search by time needs this leader to hold all of it.
func (e *epoch) subject(ctx context.Context, id catalog.RecordingID, byTime bool) (subject, error) {
	_, err := e.usable(ctx, id)
	if err == nil && byTime {
		_, _, err = e.whole(ctx, id)
	}
	if err != nil {
		return subject{}, err
	}
	s, err := e.plane.Replica(id)
	if err != nil {
		return subject{}, err
	}
	// The catalog first: a cut after it then shows as one that the reader has yet to meet.
	c, v := e.plane.Reconciled(), s.View()
	if !v.Leading && !v.Recording.Stopped {
		return subject{}, errEpochEnded
	}
	locate := func(t batch.Time) (api.Located, error) { return e.locate(ctx, id, t) }
	return subject{recording: v.Recording, asOf: c.Index, end: v.Commit, log: s.Log(), locate: locate, newest: e.store.Applied}, nil
}
