// Package supply sends a standby all of this cluster, on one stream: the catalog, and every recording's batches.
//
// It works in turns. Each asks the leader for a moment, and sends what was committed by then in order of time. So
// wherever the stream breaks off, the standby has no message without those that had led to it.
package supply

import (
	"cmp"
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// Supplier is this member's part in that work. Its exported fields are set before any method is called, and not
// changed afterwards.
type Supplier struct {
	Calls      *peer.Calls
	Leadership *epoch.Leadership
	Plane      *plane.Plane
	Clock      *clock.Clock

	gatherings gatherings
}

// AnswerMoment is the leader's part of a turn.
func (s *Supplier) AnswerMoment(ctx context.Context, e *epoch.Epoch, ask api.AskMoment) (api.Moment, error) {
	if ask.Confirm {
		if _, err := e.Confirm(ctx); err != nil {
			return api.Moment{}, err
		}
	}
	c, commits := s.Plane.Moment()
	moment := api.Moment{Time: s.Clock.Now(), Index: c.Index, NewestSpan: c.NewestSpan(), LastRecording: c.LastRecording}
	for _, commit := range commits {
		moment.Commits = moment.Commits.With(commit)
	}
	// No producer gets into an epoch that was opened behind the fence, and its takeover has found every end.
	moment.Final = c.Site.Role == catalog.SiteFenced && c.Epoch.Number > c.Site.Since &&
		len(rules.Fenced(c)) == 0 && c.Recordings.Count(catalog.IsEnding) == 0
	return moment, nil
}

// askMoment rides out a change of leader, since a new stream would have to begin with the whole catalog.
func (s *Supplier) askMoment(ctx context.Context, ask api.AskMoment) (api.Moment, error) {
	const retryAfter = 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, epoch.LeaderWait)
	defer cancel()
	for {
		moment, err := epoch.AskLeader(ctx, s.Leadership, s.Calls.Moment, ask)
		if err == nil || !wait.Sleep(ctx, retryAfter) {
			return moment, err
		}
	}
}

// checkMaySupply refuses a standby unless this cluster is the primary, or is handing over to it.
func checkMaySupply(c *catalog.Catalog, standby catalog.ClusterID) error {
	if c.Site.HandsOverTo(standby) {
		return nil
	}
	return cmp.Or(c.Format().CheckCanBeSource(), c.Site.CheckTakesWrites())
}

// ForgetLapsed is a leader's duty. It ends retention's wait for the standbys that have been away too long.
func (s *Supplier) ForgetLapsed(e *epoch.Epoch) {
	ctx := e.Context()
	hasStandbys := func() bool { return len(s.Plane.Reconciled().Site.Standbys) > 0 }
	for s.Plane.Changed.Await(ctx, hasStandbys) == nil && wait.Tick(ctx, time.Second) {
		for _, standby := range s.Plane.Reconciled().Site.Standbys {
			if standby.Lapses > s.Clock.ForAges() {
				continue
			}
			s.Leadership.Log.Warn().Str("standby", string(standby.Cluster)).
				Msg("a standby has been away too long; retention no longer waits for it")
			lapsed := &catalog.StandbyLease{Standby: standby.Partner}
			_ = e.Commit(ctx, catalog.Mutation{Site: &catalog.SiteChange{Lease: lapsed}}) // the next look tries again
		}
	}
}
