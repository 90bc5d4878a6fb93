package main

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// fewProducers is the column that the rows with 1,000 producers are compared with, measured in the same trial.
const fewProducers = "100 producers"

func init() {
	overFew := []target{{Against: fewProducers}}
	mostOfFew := []target{{fewProducers, atLeast, 0.7}}
	speedSuite.columns = append(speedSuite.columns, fewProducers)
	speedSuite.trials = append(speedSuite.trials, trial{
		sides:    []side{tapedeckSide, tapedeckWith(fewProducers, tapedeckSettings{})},
		measure:  on(manyProducers),
		released: true,
		rows: []row{
			{ID: "producers-first", Title: "1,000 producers, new recordings", Unit: "MB/s", Targets: overFew},
			{ID: "producers", Title: "1,000 producers, a recording each", Unit: "MB/s", Targets: mostOfFew},
			{ID: "producers-shared", Title: "1,000 producers, one recording", Unit: "MB/s", Targets: mostOfFew},
		},
	})
}

// manyProducers makes the passes of the growth suite's row: the first makes each recording's files.
func manyProducers(ctx context.Context, s *sample, t *tapedeck) error {
	count := 1000
	if s.side == fewProducers {
		count = 100
	}
	if s.wants("producers-shared") {
		if err := t.reset(ctx, small); err != nil {
			return err
		}
		rates, err := threePasses(ctx, s, t, slices.Repeat([]client.RecordingID{t.recording}, count))
		if err != nil {
			return err
		}
		s.put("producers-shared", median(rates))
	}
	if !s.wants("producers-first", "producers") {
		return nil
	}
	ids, err := startForProducers(ctx, t, count)
	if err != nil {
		return err
	}
	rates, err := threePasses(ctx, s, t, ids)
	if err != nil {
		return err
	}
	s.put("producers-first", rates[0])
	s.put("producers", median(rates))
	return nil
}

// threePasses returns the MB/s of each, with a new producer for each entry of ids.
func threePasses(ctx context.Context, s *sample, t *tapedeck, ids []client.RecordingID) (rates []float64, err error) {
	for range 3 {
		rate, err := recordTogether(ctx, s, t, ids)
		if err != nil {
			return nil, err
		}
		rates = append(rates, rate)
	}
	return rates, nil
}

// startForProducers returns once every member follows so many new recordings.
func startForProducers(ctx context.Context, t *tapedeck, count int) ([]client.RecordingID, error) {
	ids := make([]client.RecordingID, count)
	var starting errgroup.Group
	starting.SetLimit(16)
	for i := range ids {
		starting.Go(func() error {
			recording, err := t.client.Start(ctx, fmt.Sprint("many-", i), 1, client.StartOptions{})
			ids[i] = recording.ID
			return err
		})
	}
	if err := starting.Wait(); err != nil {
		return nil, err
	}
	_, err := t.await(ctx, healthy)
	return ids, err
}
