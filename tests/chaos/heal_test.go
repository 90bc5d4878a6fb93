//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// heal undoes every fault and demands a healthy pair of sites. The only help that it gives is to accept a loss that
// the faults can explain.
func (r *round) heal() {
	r.undoDue(check.Never)
	healed, waitingSince := r.Now(), map[*site]time.Duration{}
	r.eventually("healthy sites after the healing", func() error {
		swapped, unpaired := workload.Paired(r.ctx, r.operator, r.other.operator)
		if swapped {
			r.site = r.other
		}
		if unpaired != nil {
			healed = r.Now()
		}
		return errors.Join(unpaired, r.tend(r.site, healed, waitingSince), r.tend(r.other, healed, waitingSince))
	})
	r.NoteHealthy(healed)
}

// tend returns nil if a site was found healthy after a time. It accepts a loss that has waited for that for a while.
func (r *round) tend(s *site, after time.Duration, waitingSince map[*site]time.Duration) error {
	const waitsFor = 2 * time.Second
	status := s.status.Load()
	if status.call > after && status.Health == client.Healthy && s.change == nil {
		return nil
	}
	switch since, waits := waitingSince[s]; {
	case !r.rightlyBlocked(s, status) && !workload.OnlyNotedLosses(status.Status):
		delete(waitingSince, s)
	case !waits:
		waitingSince[s] = r.Now()
	case status.call > since+waitsFor:
		r.acceptLoss(s.operator)
		delete(waitingSince, s)
	}
	return fmt.Errorf("site %s is %s, led by %q: %q", s.name, status.Health, status.Leader, status.Problems)
}

// rightlyBlocked reports whether some recordings are blocked, each with a cause, and waiting for
// a member would not help.
func (r *round) rightlyBlocked(s *site, status *sighting) (rightly bool) {
	for _, n := range s.present() {
		if !n.leaving && slices.ContainsFunc(status.Members, func(m client.Member) bool { return m.ID == n.ID() && m.State == client.MemberDown }) {
			return false
		}
	}
	for _, recording := range status.Recordings {
		if recording.State != client.RecordingBlocked {
			continue
		}
		if r.With(func(h *check.History) { rightly = h.MayHaveLost(recording.Channel, r.Since(status.call)) }); !rightly {
			return false
		}
	}
	return rightly
}

func (r *round) acceptLoss(operator *client.Client) {
	ctx, cancel := context.WithTimeout(r.ctx, harness.Patience)
	defer cancel()
	r.must(r.AcceptLoss(ctx, operator))
}

// await is the bound on calls that would otherwise try for longer.
func (r *round) await(what string, wait func()) {
	r.t.Helper()
	done := make(chan struct{})
	go func() {
		wait()
		close(done)
	}()
	r.eventually(what, func() error {
		select {
		case <-done:
			return nil
		default:
			return errors.New("some are still waiting")
		}
	})
}

func (r *round) checks() workload.Checks {
	return workload.Checks{Verify: true, Must: r.must, Eventually: r.eventually}
}

func (r *round) audit(lanes []*workload.Lane, feed *workload.Feed, restore func() *client.Client) {
	c := r.cluster.Client()
	audit := workload.Audit{
		Lanes: lanes, Feed: feed, Random: r.fork(), Client: c, Members: r.names(), Restore: restore, Checks: r.checks(),
	}
	audit.Run(r.ctx)
	r.await("the following readers to reach the stop", r.followers.Wait)
	sites := workload.Sites{Primary: c, Standby: r.other.cluster.Client(), Members: r.other.names(), Checks: r.checks()}
	sites.Compare(r.ctx)
}
