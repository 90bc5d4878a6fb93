package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/sim/durable"
)

const lookEvery = 100 * time.Millisecond

// heal undoes every fault and demands a healthy cluster. The only help that it gives is to accept a
// loss that the faults can explain.
func (r *round) heal() {
	const blockedFor = 500 * time.Millisecond
	r.undoDue(check.Never)
	r.world.logf("all is healed")
	unblocked := r.Now()
	r.world.eventually("a healthy cluster after the healing", lookEvery, func() (err error) {
		r.supervise()
		call := r.Now()
		r.status, err = r.operator.Status(r.t.Context())
		if err != nil {
			return err
		}
		if r.status.Health == client.Healthy && r.membershipSettled() {
			r.With(func(h *check.History) { h.Healthy = append(h.Healthy, r.Since(call)) })
			return nil
		}
		if !r.rightlyBlocked(call) {
			unblocked = r.Now()
		} else if call > unblocked+blockedFor {
			r.acceptLoss()
			unblocked = r.Now()
		}
		return fmt.Errorf("it is %s, led by %q: %q", r.status.Health, r.status.Leader, r.status.Problems)
	})
	r.world.logf("the cluster is healthy")

	r.checkLocks()
	r.changing = false
	for _, s := range slices.Clone(r.seats) {
		s.harmed = false
		if s.leaving {
			r.dismiss(s)
		}
	}
}

// checkLocks fails the round if a lock was held while time went by, and no slow disk explains that.
func (r *round) checkLocks() {
	if stack := durable.LongWait(); stack != "" && !r.world.hadSlowDisk {
		r.t.Fatalf("a goroutine has waited for a lock whose holder waited for time or the network:\n%s", stack)
	}
	r.world.hadSlowDisk = false
}

// membershipSettled reports whether the status lists the members that stay, and no others.
func (r *round) membershipSettled() bool {
	for _, s := range r.seats {
		if listed := slices.ContainsFunc(r.status.Members, s.is); listed == s.leaving {
			return false
		}
	}
	return !r.status.Changing && len(r.status.Members) == r.size
}

func (s *seat) is(m client.Member) bool { return m.Name == s.name }

// rightlyBlocked reports whether some recordings are blocked, each with a cause, and waiting for
// a member would not help.
func (r *round) rightlyBlocked(asked time.Duration) (rightly bool) {
	for _, s := range r.seats {
		up := slices.ContainsFunc(r.status.Members, func(m client.Member) bool {
			return s.is(m) && m.State != client.MemberDown
		})
		if !up && !s.leaving {
			return false
		}
	}
	for _, recording := range r.status.Recordings {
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

func (r *round) acceptLoss() {
	r.world.logf("accepting the loss: %q", r.status.Problems)
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	r.world.must(r.AcceptLoss(ctx, r.operator))
}
