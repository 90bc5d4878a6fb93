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
)

// heal undoes every fault and demands a healthy cluster. The only help that it gives is to accept a
// loss that the faults can explain.
func (r *round) heal() {
	const blockedFor = 2 * time.Second
	r.undoDue(check.Never)
	healed, unblocked, operator := r.Now(), r.Now(), r.client()
	r.eventually("a healthy cluster after the healing", func() error {
		status := r.status.Load()
		if status.call > healed && status.Health == client.Healthy && r.change == nil {
			return nil
		}
		if !r.rightlyBlocked(status) && !hasOnlyFoundLosses(status) {
			unblocked = r.Now()
		} else if status.call > unblocked+blockedFor {
			r.acceptLoss(operator)
			unblocked = r.Now()
		}
		return fmt.Errorf("it is %s, led by %q: %q", status.Health, status.Leader, status.Problems)
	})
}

// rightlyBlocked reports whether some recordings are blocked, each with a cause, and waiting for
// a member would not help.
func (r *round) rightlyBlocked(status *sighting) (rightly bool) {
	for _, n := range r.present() {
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

// hasOnlyFoundLosses reports whether a found loss waits for an operator, and no recording is blocked.
func hasOnlyFoundLosses(status *sighting) (found bool) {
	for _, recording := range status.Recordings {
		if recording.State == client.RecordingBlocked {
			return false
		}
		found = found || slices.ContainsFunc(recording.PossibleLosses, func(l client.PossibleLoss) bool { return l.Unacknowledged })
	}
	return found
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

// audit demands that every channel takes a message, and reads every member's copy of everything, and a restored one.
func (r *round) audit() {
	c, lanes := r.cluster.Client(), slices.Concat(r.lanes, r.pulseLanes)
	var members []string
	for _, n := range r.present() {
		members = append(members, n.Name)
	}
	for _, l := range lanes {
		r.eventually("a message on "+l.Channel, func() error { return l.PublishOne(c) })
		all, err := l.List(c)
		r.must(err)
		r.NoteLosses(all)
		for _, recording := range all {
			r.eventually(fmt.Sprint("intact copies of recording ", recording.ID), func() error {
				verified, err := c.Verify(r.ctx, recording.ID, nil)
				if err == nil && len(verified.Problems) > 0 {
					err = fmt.Errorf("%q", verified.Problems)
				}
				return err
			})
		}
		r.must(l.ReadCopies(c, all, members))
	}
	restored := r.restoreBackup(c)
	for _, l := range lanes {
		r.must(l.ReadRestored(c, restored))
		r.must(l.Change(c, check.Stop, l.Recording(), 0))
	}
	r.await("the following readers to reach the stop", r.followers.Wait)
}
