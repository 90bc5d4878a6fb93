//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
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
	healed, unblocked, operator := r.now(), r.now(), r.client()
	r.eventually("a healthy cluster after the healing", func() error {
		status := r.status.Load()
		if status.call > healed && status.Health == client.Healthy && r.change == nil {
			return nil
		}
		if !r.rightlyBlocked(status) && !hasOnlyFoundLosses(status) {
			unblocked = r.now()
		} else if status.call > unblocked+blockedFor {
			r.acceptLoss(operator)
			unblocked = r.now()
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
		if r.with(func(h *check.History) { rightly = h.MayHaveLost(recording.Channel, r.since(status.call)) }); !rightly {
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

// acceptLoss learns the positions from the answer, since an operator may purge the recording next.
func (r *round) acceptLoss(operator *client.Client) {
	ctx, cancel := context.WithTimeout(r.ctx, harness.Patience)
	defer cancel()
	call := r.now()
	resumed, err := operator.AcceptLoss(ctx)
	r.must(err)
	r.accepting = r.since(call)
	r.noteLosses(resumed)
}

// noteLosses enters the losses that are new. One that nobody accepted will be found to have no cause.
func (j *journal) noteLosses(recordings []client.Recording) {
	j.with(func(h *check.History) {
		for _, recording := range recordings {
			for _, possible := range recording.PossibleLosses {
				loss := check.Loss{Interval: j.accepting, Channel: recording.Channel, Recording: check.Recording(recording.ID), Position: check.Position(possible.Position)}
				if possible.SetAsideOn != "" {
					loss.Interval, loss.Found = j.since(time.Duration(j.firstLie.Load())), true
				}
				if !slices.ContainsFunc(h.Losses, func(l check.Loss) bool { return l.Recording == loss.Recording && l.Position == loss.Position }) {
					h.Losses = append(h.Losses, loss)
				}
			}
		}
	})
}

// await is the bound on calls that would otherwise try for longer.
func (r *round) await(what string, group *sync.WaitGroup) {
	r.t.Helper()
	done := make(chan struct{})
	go func() {
		group.Wait()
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

// audit demands that every channel takes a message, and reads every member's copy of everything.
func (r *round) audit() {
	c := r.cluster.Client()
	for _, l := range r.lanes {
		r.eventually("a message on "+l.channel, func() error {
			sent := 0
			return errors.Join(l.change(c, check.Start, 0, 0), l.publish(c, "gateway", func() bool { sent++; return sent == 1 }))
		})
		all, err := l.list(c)
		r.must(err)
		r.noteLosses(all)
		for _, recording := range all {
			r.eventually(fmt.Sprint("intact copies of recording ", recording.ID), func() error {
				verified, err := c.Verify(r.ctx, recording.ID, nil)
				if err == nil && len(verified.Problems) > 0 {
					err = fmt.Errorf("%q", verified.Problems)
				}
				return err
			})
			for _, n := range r.present() {
				l.read(c, recording.ID, client.ReplayOptions{Member: n.Name})
			}
		}
		r.must(l.change(c, check.Stop, l.recording(), 0))
	}
	r.await("the following readers to reach the stop", &r.followers)
}
