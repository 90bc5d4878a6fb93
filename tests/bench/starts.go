package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() {
	speedSuite.trials = append(speedSuite.trials, trial{
		sides: []side{tapedeckSide}, measure: on(startAtOnce), released: true,
		rows: []row{{
			ID: "starts", Title: "Starting 1,000 recordings at once", Unit: "ms",
			Targets: []target{{lastRelease, atMost, 0.1}},
		}},
	})
}

// startAtOnce times from the first request to the last answer, with one goroutine for each recording.
func startAtOnce(ctx context.Context, s *sample, t *tapedeck) error {
	const count = 1000
	var starting errgroup.Group
	began := time.Now()
	for i := range count {
		starting.Go(func() error {
			_, err := t.client.Start(ctx, fmt.Sprint("at-once-", i), 1, client.StartOptions{})
			return err
		})
	}
	if err := starting.Wait(); err != nil {
		return err
	}
	took := time.Since(began)
	started, err := t.client.List(ctx, client.Filter{Contains: "at-once-"})
	if err == nil && len(started) != count {
		err = fmt.Errorf("%d starts were answered, but %d recordings are listed", count, len(started))
	}
	s.put("starts", float64(took)/float64(time.Millisecond))
	return err
}
