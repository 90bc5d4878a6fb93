// Package seek turns a reader's query, with its names and times, into exact ranges of positions.
package seek

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// Resolver answers queries on this member. Its fields are set before any method is called, and not
// changed afterwards. A method that takes an epoch is for the leader.
type Resolver struct {
	Self       *peer.Self
	Calls      *peer.Calls
	Leadership *epoch.Leadership
	Store      *store.Store
	Plane      *plane.Plane
}

// Resolve works on any member. Only a confirmed leader knows what the recordings are and where they
// end, so a member answers by itself only for a reader that accepts that.
func (r *Resolver) Resolve(ctx context.Context, query api.ReplayQuery) (api.ReplayPlan, error) {
	const patience = 3 * epoch.LeaderWait / 2
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	plan, err := r.askLeader(ctx, query)
	for leaderMissing(err) && wait.Sleep(ctx, 20*time.Millisecond) {
		plan, err = r.askLeader(ctx, query)
	}
	blocked := errors.Is(err, fault.Blocked)
	if !blocked && !leaderMissing(err) {
		return plan, r.standBehind(ctx, err)
	}

	if blocked {
		if known, bounded := r.resolveBlocked(ctx, query); bounded {
			return known, nil
		}
	}
	c := r.Plane.Reconciled()
	if !query.Stale || c == nil {
		return api.ReplayPlan{}, fmt.Errorf("%w; --stale reads what a member has, which may be out of date", err)
	}
	plan, err = r.planAlone(c, query)
	plan.Unconfirmed = true
	return plan, err
}

// standBehind passes a leader's refusal on only once this member's catalog is as new as the one that refused. A client
// asks next whether the site is still the primary, and an older catalog would vouch for a standby's answer.
func (r *Resolver) standBehind(ctx context.Context, refusal error) error {
	if refusal == nil || r.Leadership.Raft.State().Leading {
		return refusal
	}
	if err := r.Leadership.AwaitLeadersCatalog(ctx); err != nil {
		return fault.New(fault.Unavailable, "%s has yet to catch up with its leader: %v; try again, or ask another member",
			r.Self.Name, err)
	}
	return refusal
}

// leaderMissing reports whether a query failed for want of a leader, rather than being refused by one.
func leaderMissing(err error) bool {
	return errors.Is(err, fault.Unavailable) || errors.Is(err, fault.OutcomeUnknown) ||
		errors.Is(err, fault.WrongTarget)
}

// askLeader sends a leader that reads only format 1 none of the fields that it would refuse. Its answer
// has no tag, which tells the client that they were not heeded.
func (r *Resolver) askLeader(ctx context.Context, query api.ReplayQuery) (api.ReplayPlan, error) {
	older, err := r.leaderReadsOnlyFormat1(ctx)
	if err != nil {
		return api.ReplayPlan{}, err
	}
	if older {
		query.Stream = nil
		query.Last = nil
		query.AllDays = false
		query.OneDay = false
		query.Unambiguous = false
		query.Chain = false
		query.AllowPurged = false
		query.Stale = false
	}
	return epoch.AskLeader(ctx, r.Leadership, r.Calls.Resolve, query)
}

func (r *Resolver) leaderReadsOnlyFormat1(ctx context.Context) (bool, error) {
	if r.Store.Applied().Format() > catalog.Format1 {
		return false, nil
	}
	own, leader, err := r.Leadership.Find(ctx)
	if err != nil || own != nil {
		return false, err
	}
	hello, err := r.Self.Greet(ctx, r.Self.Target(leader))
	if err != nil {
		return false, fault.From(err, fault.Unavailable)
	}
	return hello.MaxFormat == 0, nil
}

// resolveBlocked serves a blocked recording as far as no loss can reach. Its end is in doubt, but not
// what the leader's catalog shows to be committed. bounded means that the query needs no more than that.
func (r *Resolver) resolveBlocked(ctx context.Context, query api.ReplayQuery) (plan api.ReplayPlan, bounded bool) {
	if r.Leadership.AwaitLeadersCatalog(ctx) != nil {
		return plan, false
	}
	c, err := r.Plane.Await(ctx, r.Store.Applied().Index)
	if err != nil {
		return plan, false
	}
	plan, err = r.planAlone(c, query)
	if err != nil {
		return plan, false
	}
	count := uint64(plan.Until - plan.From.Position)
	for _, part := range plan.Then {
		count += uint64(part.Until - part.From.Position)
	}
	hasItsLength := query.Length != nil && count == *query.Length
	return plan, query.Follow || hasItsLength
}

// planAlone answers a query from this member's own files.
func (r *Resolver) planAlone(c *catalog.Catalog, query api.ReplayQuery) (api.ReplayPlan, error) {
	return planReplay(c, query, func(recording *catalog.Recording) (openDay, error) {
		replica, err := r.Plane.Replica(recording.ID)
		if err != nil {
			return openDay{}, err
		}
		end := recording.Settled()
		if !recording.Stopped {
			end = max(end, replica.View().Commit)
		}
		locate := func(t batch.Time) (api.Located, error) { return r.locateAlone(replica, recording, t) }
		return openDay{
			recording: recording,
			asOf:      c.Index,
			end:       end,
			log:       replica.Log(),
			locate:    locate,
			newest:    r.Store.Applied,
			release:   replica.Release,
		}, nil
	})
}

// AnswerResolve is the leader's answer to a query.
func (r *Resolver) AnswerResolve(ctx context.Context, e *epoch.Epoch, query api.ReplayQuery) (api.ReplayPlan, error) {
	c, err := e.Confirm(ctx)
	if err != nil {
		return api.ReplayPlan{}, err
	}
	return planReplay(c, query, r.openerOf(ctx, e, query))
}

func (r *Resolver) openerOf(ctx context.Context, e *epoch.Epoch, query api.ReplayQuery) opener {
	return func(recording *catalog.Recording) (openDay, error) {
		return r.open(ctx, e, recording.ID, query.ByTime())
	}
}

// open looks at a recording on the leader. Only a search by time needs it to hold all of the recording.
func (r *Resolver) open(ctx context.Context, e *epoch.Epoch, id catalog.RecordingID, byTime bool) (openDay, error) {
	var replica *plane.Replica
	var err error
	if byTime {
		replica, _, err = e.Whole(ctx, id)
	} else {
		replica, err = e.Replica(ctx, id)
	}
	if err != nil {
		return openDay{}, err
	}
	// The catalog is read before the view. A cut between the two then shows as one that the reader has
	// yet to meet, where the other order would hide it.
	c := r.Plane.Reconciled()
	view := replica.View()
	if !view.Leading && !view.Recording.Stopped {
		replica.Release()
		return openDay{}, epoch.ErrEnded
	}
	return openDay{
		recording: view.Recording,
		asOf:      c.Index,
		end:       view.Commit,
		log:       replica.Log(),
		locate:    func(t batch.Time) (api.Located, error) { return locate(ctx, e, id, t) },
		newest:    r.Store.Applied,
		release:   replica.Release,
	}, nil
}
