package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster/client"
)

const (
	rolledChannels = 20
	sevenYears     = 2550
	// The sides of the trial that sets a roll against a handover.
	rolling, handingOver = larger, usual
)

func init() {
	const title = "20 channels of 2,550 days and of one: "
	atMostTwice := []target{{Against: usual, Goal: atMost, Bound: 2}}
	growthSuite.trials = append(growthSuite.trials,
		trial{sides: bothSizes, measure: on(growDays), filling: 10 * time.Minute, rows: []row{
			{ID: "days-roll", Title: title + "roll, p50", Unit: "µs", Targets: atMostTwice},
			{ID: "days-status", Title: title + "status, p50", Unit: "µs", Targets: atMostTwice},
			{ID: "days-kill", Title: title + "pause after a kill", Unit: "ms", Targets: atMostTwice},
			{ID: "days-memory", Title: title + "peak memory", Unit: "MiB", Targets: []target{{Goal: atMost, Bound: 128}}},
		}},
		trial{sides: bothSizes, measure: on(compareRollWithHandover), rows: []row{{
			ID: "roll-pause", Title: "A roll and a handover: a producer's pause, p50", Unit: "ms",
			Targets: []target{{Against: handingOver, Goal: atMost, Bound: 1}},
		}}},
	)
}

func growDays(ctx context.Context, s *sample, t *tapedeck) error {
	rolls := 0
	if s.side == larger {
		rolls = max(1, int(sevenYears*s.scale))
	}
	newest, err := fillWithDays(ctx, t, rolls)
	if err != nil {
		return err
	}
	peak := s.peakMemory()
	return s.repeat(func() (err error) {
		times := make([]float64, len(newest))
		for i := range newest {
			const filled = true
			if newest[i], times[i], err = endDay(ctx, t, newest[i], filled); err != nil {
				return err
			}
		}
		s.put("days-roll", median(times))
		if err := timeStatusAs(ctx, s, t, "days-status"); err != nil {
			return err
		}
		peak = max(peak, s.peakMemory())
		s.put("days-memory", peak)
		return killAndRestore(ctx, s, t, "days-kill")
	})
}

// fillWithDays returns the newest day of each channel.
func fillWithDays(ctx context.Context, t *tapedeck, rolls int) ([]client.Recording, error) {
	began := time.Now()
	newest := make([]client.Recording, rolledChannels)
	filling, running := errgroup.WithContext(ctx)
	for i := range newest {
		filling.Go(func() (err error) {
			newest[i], err = t.client.Start(running, fmt.Sprint("market/", i), 1, client.StartOptions{})
			for day := 0; day < rolls && err == nil; day++ {
				newest[i], _, err = endDay(running, t, newest[i], day%filledEvery == 0)
			}
			return err
		})
	}
	if err := filling.Wait(); err != nil {
		return nil, err
	}
	log.Printf("made %d rolls in %v", rolls*rolledChannels, time.Since(began).Round(time.Second))
	_, err := t.await(ctx, healthy)
	return newest, err
}

// endDay returns the next day, and the microseconds that the roll took.
func endDay(ctx context.Context, t *tapedeck, day client.Recording, filled bool) (client.Recording, float64, error) {
	if filled {
		if err := t.client.AppendAt(ctx, day.ID, day.Start, make([]byte, small)); err != nil {
			return day, 0, err
		}
	}
	began := time.Now()
	next, err := t.client.Roll(ctx, day.ID)
	return next, micros(time.Since(began)), err
}

func compareRollWithHandover(ctx context.Context, s *sample, t *tapedeck) error {
	return s.repeat(func() error {
		ctx, done := context.WithCancel(ctx)
		defer done()
		day, err := t.client.Start(ctx, fmt.Sprint("paused/", rand.Uint64()), 1, client.StartOptions{})
		if err != nil {
			return err
		}
		publisher, err := t.publisher(ctx, day.ID, client.PublisherOptions{})
		if err != nil {
			return err
		}
		interrupt := func() (err error) {
			if s.side == rolling {
				day, err = t.client.Roll(ctx, day.ID)
			} else {
				_, err = t.clusterctl(ctx, "leader", "transfer")
			}
			return err
		}
		pauses := make([]float64, 9)
		for i := range pauses {
			if pauses[i], err = pauseDuring(ctx, s, publisher, interrupt); err != nil {
				return err
			}
		}
		s.put("roll-pause", median(pauses))
		_, err = t.client.Stop(ctx, day.ID)
		return err
	})
}

// pauseDuring returns the longest time between two acknowledgements of a producer with one message in flight,
// from the start of an interruption until it is over and the producer goes on, in milliseconds.
func pauseDuring(
	ctx context.Context, s *sample, publisher *client.Publisher, interrupt func() error,
) (longest float64, err error) {
	const recovered = 100 // acknowledgements
	var begun, over atomic.Bool
	both, running := errgroup.WithContext(ctx)
	both.Go(func() error {
		defer over.Store(true)
		if err := sleep(running, s.scaled(200*time.Millisecond+rand.N(200*time.Millisecond))); err != nil {
			return err
		}
		begun.Store(true)
		return interrupt()
	})
	both.Go(func() error {
		message := make([]byte, small)
		for last, since := time.Now(), 0; since < recovered; {
			if _, err := publisher.Publish(running, message); err != nil {
				return err
			}
			now := time.Now()
			if begun.Load() {
				longest = max(longest, millis(now.Sub(last)))
			}
			if over.Load() {
				since++
			}
			last = now
		}
		return nil
	})
	err = both.Wait()
	return longest, err
}
