package main

import (
	"context"
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

const during, before = "during", "before"

var catchUpSuite = suite{columns: []string{during, before}, rounds: 3, trials: []trial{
	{sides: []side{tapedeckWith(during, tapedeckSettings{})}, measure: on(replacements), rows: []row{
		{ID: "full", Title: "At full speed: producer's p99", Unit: "µs", Targets: []target{{Against: before}}},
		{ID: "full-rate", Title: "At full speed: history copied", Unit: "MB/s"},
		{ID: "full-leader", Title: "At full speed: history sent by the leader", Unit: "%", Targets: []target{{Goal: atMost, Bound: 5}}},
		{ID: "throttled", Title: "At 100 MB/s: producer's p99", Unit: "µs", Targets: []target{{before, atMost, 3}}},
		{ID: "throttled-rate", Title: "At 100 MB/s: history copied", Unit: "MB/s"},
		{ID: "throttled-leader", Title: "At 100 MB/s: history sent by the leader", Unit: "%", Targets: []target{{Goal: atMost, Bound: 5}}},
	}},
}}

func replacements(ctx context.Context, s *sample, t *tapedeck) error {
	if err := t.reset(ctx, small); err != nil {
		return err
	}
	if _, err := t.record(ctx, s.messages(2e9, small)); err != nil {
		return err
	}
	return s.repeat(func() error {
		if err := replacement(ctx, s, t, "full", 0); err != nil {
			return err
		}
		return replacement(ctx, s, t, "throttled", 100e6)
	})
}

// replacement kills a follower under an open loop. "During" lasts from the start of a newcomer at a
// new address until it has the dead member's seat.
func replacement(ctx context.Context, s *sample, t *tapedeck, id string, bytesPerSecond int64) error {
	if !s.wants(id, id+"-rate", id+"-leader") {
		return nil
	}
	ctx, done := context.WithCancel(ctx)
	defer done()
	// The wait keeps the writing back of the history from making "before" look slow.
	if err := sleep(ctx, s.scaled(2*time.Second)); err != nil {
		return err
	}
	dead, first, err := t.follower(ctx)
	if err != nil {
		return err
	}
	address, err := t.addresses(1)
	if err != nil {
		return err
	}
	history, warmUp := t.sent, s.scaled(500*time.Millisecond)
	var shortest time.Duration
	if bytesPerSecond > 0 {
		shortest = time.Duration(float64(history*small) / float64(bytesPerSecond) * float64(time.Second))
	}
	var killed, joined, replaced time.Time
	var last client.Status
	load, err := underOpenLoop(ctx, t, func(ctx context.Context) (err error) {
		if err := sleep(ctx, warmUp+s.scaled(4*time.Second)); err != nil {
			return err
		}
		killed = time.Now()
		dead.kill()
		joined = time.Now()
		if err := t.serve(address[0], "--catch-up-rate", fmt.Sprint(bytesPerSecond), "--join", t.seeds(), "--replace", dead.name); err != nil {
			return err
		}
		// Asking late and seldom keeps the question itself out of the producer's p99.
		if err := sleep(ctx, shortest); err != nil {
			return err
		}
		last, err = t.awaitEvery(ctx, s.scaled(250*time.Millisecond), func(status client.Status) bool {
			return healthy(status) && memberOf(status, dead.name).ID == ""
		})
		replaced = time.Now()
		return err
	})
	if err != nil {
		return err
	}
	// The status that ended the wait may carry counters from a moment before the end.
	if last, err = t.await(ctx, healthy); err != nil {
		return err
	}
	if last.Leader != first.Leader {
		return fmt.Errorf("leadership passed from %s to %s, so the leader's share is unknown", first.Leader, last.Leader)
	}
	if _, err := t.replayFrom(ctx, t.members[len(t.members)-1].name); err != nil {
		return err
	}
	sent := memberOf(last, first.Leader).CatchUpSent - memberOf(first, first.Leader).CatchUpSent
	s.putAs(before, id, load.p99(load.began.Add(warmUp), killed))
	s.put(id, load.p99(joined, replaced))
	s.put(id+"-rate", megabytesPerSecond(history, small, replaced.Sub(joined)))
	s.put(id+"-leader", 100*float64(sent)/float64(history*small))
	return t.wipe(dead)
}
