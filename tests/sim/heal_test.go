package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
	"github.com/tapedeck/tapedeck/tests/sim/durable"
)

const lookEvery = 100 * time.Millisecond

// heal undoes every fault and demands healthy sites. The only help that it gives is to accept a loss that the faults
// can explain.
func (r *round) heal() {
	r.undoDue(check.Never)
	r.world.logf("all is healed")
	var asked time.Duration
	waitingSince := map[*site]time.Duration{}
	r.world.eventually("a healthy cluster after the healing", lookEvery, func() (err error) {
		r.supervise()
		asked = r.Now()
		for _, s := range r.sites() {
			err = errors.Join(err, r.tend(s, waitingSince))
		}
		if r.standby == nil {
			return err
		}
		swapped, unpaired := workload.Paired(r.calls, r.operator, r.standby.operator)
		if swapped {
			r.site, r.standby = r.standby, r.site
		}
		return errors.Join(err, unpaired)
	})
	r.NoteHealthy(asked)
	r.world.logf("the cluster is healthy")

	r.checkLocks()
	r.switching = false
	for _, s := range r.allSeats() {
		s.harmed, s.site.changing = false, false
		if s.leaving {
			r.dismiss(s)
		}
	}
}

// tend returns nil if a site is healthy. It accepts a loss that has waited for that for a while.
func (r *round) tend(s *site, waitingSince map[*site]time.Duration) (err error) {
	const waitsFor = 500 * time.Millisecond
	call := r.Now()
	if s.status, err = s.operator.Status(r.t.Context()); err != nil {
		return err
	}
	if s.status.Health == client.Healthy && s.membershipSettled() {
		return nil
	}
	switch since, waits := waitingSince[s]; {
	case !r.rightlyBlocked(s, call) && !workload.OnlyNotedLosses(s.status):
		delete(waitingSince, s)
	case !waits:
		waitingSince[s] = call
	case call > since+waitsFor:
		r.acceptLoss(s)
		delete(waitingSince, s)
	}
	return fmt.Errorf("site %s is %s, led by %q: %q", s.name, s.status.Health, s.status.Leader, s.status.Problems)
}

// checkLocks fails the round if a lock was held while time went by, and no slow disk explains that.
func (r *round) checkLocks() {
	if stack := durable.LongWait(); stack != "" && !r.world.hadSlowDisk {
		r.t.Fatalf("a goroutine has waited for a lock whose holder waited for time or the network:\n%s", stack)
	}
	r.world.hadSlowDisk = false
}

// membershipSettled reports whether the status lists the members that stay, and no others.
func (s *site) membershipSettled() bool {
	for _, member := range s.seats {
		if listed := slices.ContainsFunc(s.status.Members, member.is); listed == member.leaving {
			return false
		}
	}
	return !s.status.Changing && len(s.status.Members) == s.size
}

func (s *seat) is(m client.Member) bool { return m.Name == s.name }

// rightlyBlocked reports whether some recordings are blocked, each with a cause, and waiting for
// a member would not help.
func (r *round) rightlyBlocked(site *site, asked time.Duration) (rightly bool) {
	for _, s := range site.seats {
		up := slices.ContainsFunc(site.status.Members, func(m client.Member) bool {
			return s.is(m) && m.State != client.MemberDown
		})
		if !up && !s.leaving {
			return false
		}
	}
	for _, recording := range site.status.Recordings {
		if recording.State != client.RecordingBlocked {
			continue
		}
		r.With(func(h *check.History) { rightly = h.MayHaveLost(recording.Channel, r.Since(asked)) })
		if !rightly {
			return false
		}
	}
	return rightly
}

func (r *round) acceptLoss(site *site) {
	r.world.logf("accepting the loss: %q", site.status.Problems)
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	r.world.must(r.AcceptLoss(ctx, site.operator))
}
