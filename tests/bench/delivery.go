package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// acknowledged is the column that the time to a reader is compared with, measured on the same messages.
const acknowledged = "to the ack"

func init() {
	speedSuite.columns = append(speedSuite.columns, acknowledged)
	speedSuite.trials = append(speedSuite.trials, trial{
		sides: []side{tapedeckSide}, measure: on(toReader), released: true,
		rows: []row{{
			ID: "to-reader", Title: "Publish to a following reader, p50", Unit: "µs",
			Targets: []target{{acknowledged, atMost, 1.1}},
		}},
	})
}

// toReader sends one message at a time, and the next once both its acknowledgement and the reader have it.
func toReader(ctx context.Context, s *sample, t *tapedeck) error {
	ctx, done := context.WithCancel(ctx)
	defer done()
	if err := t.reset(ctx, small); err != nil {
		return err
	}
	call, err := t.caller(ctx)
	if err != nil {
		return err
	}
	reader, err := liveReader(ctx, t, "")
	if err != nil {
		return err
	}

	arrivals := make(chan time.Time, 1)
	var reading errgroup.Group
	reading.Go(func() error {
		defer close(arrivals)
		defer reader.Close()
		sent := newPayload(small)
		for n := int64(0); ; n++ {
			if err := expect(ctx, reader, sent, n, n+1); err != nil {
				return err
			}
			arrivals <- time.Now()
		}
	})

	var toAck, toArrival []float64
	warmUp, length := s.scaled(200*time.Millisecond), s.scaled(600*time.Millisecond)
	for began := time.Now(); len(toAck) == 0 || time.Since(began) < warmUp+length; {
		sent := time.Now()
		if err := call(); err != nil {
			return err
		}
		took := time.Since(sent)
		arrived, readerGoesOn := <-arrivals
		if !readerGoesOn {
			return reading.Wait()
		}
		if sent.Sub(began) >= warmUp {
			toAck = append(toAck, micros(took))
			toArrival = append(toArrival, micros(arrived.Sub(sent)))
		}
	}
	s.put("to-reader", median(toArrival))
	if s.side == ours {
		s.putAs(acknowledged, "to-reader", median(toAck))
	}
	return nil
}
