package main

import (
	"context"
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// before is the column of a producer's p99 just before the replacement, on the same cluster.
const before = "before"

// historyBytes is what the newcomer has to copy.
const historyBytes = 1e9

func init() {
	speedSuite.columns = append(speedSuite.columns, before)
	speedSuite.trials = append(speedSuite.trials, trial{
		sides: []side{tapedeckSide}, measure: on(replacement), released: true, rows: []row{
			{ID: "replace", Title: "A producer's p99 during a replacement", Unit: "µs",
				Targets: []target{{before, atMost, 3}}},
			{ID: "replace-rate", Title: "History copied meanwhile", Unit: "MB/s",
				Targets: []target{{Goal: atLeast, Bound: 100}}},
			{ID: "replace-leader", Title: "Of that, sent by the leader", Unit: "%",
				Targets: []target{{Goal: atMost, Bound: 5}}},
		},
	})
}

// replacement kills a follower under an open loop. "During" lasts from the start of a newcomer at a
// new address until it has the dead member's seat.
func replacement(ctx context.Context, s *sample, t *tapedeck) error {
	history := s.messages(historyBytes, small)
	if err := t.reset(ctx, small); err != nil {
		return err
	}
	if _, err := t.record(ctx, history); err != nil {
		return err
	}
	// The wait keeps the writing back of the history from making "before" look slow.
	if err := sleep(ctx, s.scaled(1500*time.Millisecond)); err != nil {
		return err
	}
	dead, first, err := t.follower(ctx)
	if err != nil {
		return err
	}
	warmUp := s.scaled(300 * time.Millisecond)
	var killed, replaced time.Time
	load, err := underOpenLoop(ctx, t, func(ctx context.Context) error {
		if err := sleep(ctx, warmUp+s.scaled(3*time.Second)); err != nil {
			return err
		}
		killed = time.Now()
		err := t.replace(ctx, dead, s.scaled(250*time.Millisecond))
		replaced = time.Now()
		return err
	})
	if err != nil {
		return err
	}
	// The status that ended the wait may carry counters from a moment before the end.
	last, err := t.await(ctx, healthy)
	if err != nil {
		return err
	}
	if last.Leader != first.Leader {
		return fmt.Errorf("leadership passed from %s to %s, so the leader's share is unknown", first.Leader, last.Leader)
	}
	if _, err := t.replayFrom(ctx, t.members[len(t.members)-1].name); err != nil {
		return err
	}
	if s.side == ours {
		s.putAs(before, "replace", load.p99(load.began.Add(warmUp), killed))
	}
	sent := memberOf(last, first.Leader).CatchUpSent - memberOf(first, first.Leader).CatchUpSent
	s.put("replace", load.p99(killed, replaced))
	s.put("replace-rate", megabytesPerSecond(history, small, replaced.Sub(killed)))
	s.put("replace-leader", 100*float64(sent)/float64(history*small))
	return nil
}

// replace kills a member, starts a newcomer at its default settings, and returns once that has the seat. Asking
// seldom keeps the question itself out of a producer's p99.
func (t *tapedeck) replace(ctx context.Context, dead *member, askEvery time.Duration) error {
	address, err := t.addresses(1)
	if err != nil {
		return err
	}
	dead.kill()
	if err := t.serve(address[0], "--join", t.seeds(), "--replace", dead.name); err != nil {
		return err
	}
	_, err = t.awaitEvery(ctx, askEvery, func(status client.Status) bool {
		return healthy(status) && memberOf(status, dead.name).ID == ""
	})
	return err
}
