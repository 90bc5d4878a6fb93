package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster/client"
)

const (
	fewStopped, manyStopped = 100, 100_000
	// One stopped recording in filledEvery has a message. Syncing files for all would take many minutes.
	filledEvery = 10
	// verifiedBytes is what one more recording holds on either side, so that verify has bytes to go by.
	verifiedBytes = 500e6
)

func init() {
	const title = "100,000 and 100 stopped recordings: "
	atMostTwice := []target{{Against: usual, Goal: atMost, Bound: 2}}
	within128 := []target{{Goal: atMost, Bound: 128}}
	rows := []row{
		{ID: "stopped-start", Title: title + "start one, p50", Unit: "µs", Targets: atMostTwice},
		{ID: "stopped-stop", Title: title + "stop one, p50", Unit: "µs", Targets: atMostTwice},
		{ID: "stopped-status", Title: title + "status, p50", Unit: "µs", Targets: atMostTwice},
		{ID: "stopped-kill", Title: title + "pause after a kill", Unit: "ms", Targets: atMostTwice},
		{ID: "stopped-restart", Title: title + "start-up after a kill", Unit: "ms", Targets: overUsual},
		{ID: "stopped-verify", Title: title + "verify, with 0.5 GB", Unit: "ms", Targets: overUsual},
		{ID: "stopped-memory", Title: title + "peak memory", Unit: "MiB", Targets: within128},
	}
	growthSuite.trials = append(growthSuite.trials,
		trial{sides: bothSizes, measure: on(growStopped), rows: rows, filling: 5 * time.Minute})
}

func growStopped(ctx context.Context, s *sample, t *tapedeck) error {
	count := fewStopped
	if s.side == larger {
		count = max(fewStopped, int(manyStopped*s.scale))
	}
	if err := fillWithStopped(ctx, s, t, count); err != nil {
		return err
	}
	// No member has been restarted yet, so this covers the filling.
	peak := s.peakMemory()
	return s.repeat(func() error {
		for _, step := range []func(context.Context, *sample, *tapedeck) error{timeStartsAndStops, timeStatus, timeVerify} {
			if err := step(ctx, s, t); err != nil {
				return err
			}
		}
		peak = max(peak, s.peakMemory())
		if err := killAndRestore(ctx, s, t, "stopped-kill"); err != nil {
			return err
		}
		if _, err := timeRestart(ctx, s, t, "stopped-restart"); err != nil {
			return err
		}
		peak = max(peak, s.peakMemory())
		s.put("stopped-memory", peak)
		return nil
	})
}

func fillWithStopped(ctx context.Context, s *sample, t *tapedeck, count int) error {
	began := time.Now()
	if s.wants("stopped-verify") {
		if err := t.reset(ctx, small); err != nil {
			return err
		}
		if _, err := t.record(ctx, s.messages(verifiedBytes, small)); err != nil {
			return err
		}
		if _, err := t.client.Stop(ctx, t.recording); err != nil {
			return err
		}
		t.recording = 0 // so that the next reset spares it
	}
	filling, running := errgroup.WithContext(ctx)
	filling.SetLimit(64)
	for i := 0; i < count && running.Err() == nil; i++ {
		filling.Go(func() error {
			_, _, err := startAndStop(running, t, fmt.Sprint("day/", i), i%filledEvery == 0)
			return err
		})
	}
	if err := filling.Wait(); err != nil {
		return err
	}
	log.Printf("made %d stopped recordings in %v", count, time.Since(began).Round(time.Second))
	_, err := t.await(ctx, healthy)
	return err
}

// startAndStop returns the microseconds that each of the two takes.
func startAndStop(ctx context.Context, t *tapedeck, channel string, filled bool) (start, stop float64, err error) {
	began := time.Now()
	recording, err := t.client.Start(ctx, channel, 1, client.StartOptions{})
	if err != nil {
		return 0, 0, err
	}
	start = micros(time.Since(began))
	if filled {
		if err := t.client.AppendAt(ctx, recording.ID, 0, make([]byte, small)); err != nil {
			return 0, 0, err
		}
	}
	began = time.Now()
	_, err = t.client.Stop(ctx, recording.ID)
	return start, micros(time.Since(began)), err
}

// timeStartsAndStops purges what it makes, so that every round finds the same number of recordings.
func timeStartsAndStops(ctx context.Context, s *sample, t *tapedeck) (err error) {
	const channel, filled = "timed", true
	starts, stops := make([]float64, 50), make([]float64, 50)
	for i := range starts {
		if starts[i], stops[i], err = startAndStop(ctx, t, channel, filled); err != nil {
			return err
		}
	}
	s.put("stopped-start", median(starts))
	s.put("stopped-stop", median(stops))
	made, err := t.client.List(ctx, client.Filter{Channel: channel})
	for _, recording := range made {
		if err := t.client.Purge(ctx, recording.ID); err != nil {
			return err
		}
	}
	return err
}

func timeStatus(ctx context.Context, s *sample, t *tapedeck) error {
	return timeStatusAs(ctx, s, t, "stopped-status")
}

func timeStatusAs(ctx context.Context, s *sample, t *tapedeck, id string) error {
	times := make([]float64, 100)
	for i := range times {
		began := time.Now()
		if _, err := t.client.Status(ctx); err != nil {
			return err
		}
		times[i] = micros(time.Since(began))
	}
	s.put(id, median(times))
	return nil
}

func timeVerify(ctx context.Context, s *sample, t *tapedeck) error {
	if !s.wants("stopped-verify") {
		return nil
	}
	began := time.Now()
	if _, err := t.clusterctl(ctx, "verify"); err != nil {
		return err
	}
	s.put("stopped-verify", millis(time.Since(began)))
	return nil
}
