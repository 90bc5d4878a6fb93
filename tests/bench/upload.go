package main

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// noStore is the column of a cluster that has no cold store.
const noStore = "no store"

func init() {
	coldSuite.columns = append(coldSuite.columns, noStore)
	coldSuite.trials = append(coldSuite.trials, uploadTrial)
}

// uploadTrial backs up every second, so that it uploads throughout a short run.
var uploadTrial = trial{
	sides:   []side{tapedeckWith(noStore, tapedeckSettings{}), coldSide(ours, "--backup-every", "1s")},
	measure: on(recordAtHalfSpeed),
	rows: []row{
		{
			ID: "upload-record", Title: "Record at half of full speed, while uploading", Unit: "MB/s",
			Targets: []target{{noStore, atLeast, 0.98}},
		},
		{ID: "upload-p99", Title: "Its p99", Unit: "µs", Targets: []target{{noStore, atMost, 2}}},
		{ID: "upload-behind", Title: "Time that a backup takes afterwards", Unit: "s"},
	},
}

// halfSpeed is in messages a second. The side without a store goes first and measures it, so both get one load.
var halfSpeed float64

func findHalfSpeed(ctx context.Context, s *sample, plain *tapedeck) error {
	if err := plain.reset(ctx, small); err != nil {
		return err
	}
	count := max(int64(s.scale*smallBytes/small), 1)
	took, err := plain.record(ctx, count)
	halfSpeed = float64(count) / took.Seconds() / 2
	return err
}

func recordAtHalfSpeed(ctx context.Context, s *sample, t *tapedeck) error {
	if halfSpeed == 0 {
		if err := findHalfSpeed(ctx, s, t); err != nil {
			return err
		}
	}
	return s.repeat(func() error {
		if err := t.reset(ctx, small); err != nil {
			return err
		}
		took, latencies, err := t.recordInBursts(ctx, int64(halfSpeed/1000)+1, s.scaled(6*time.Second))
		if err != nil {
			return err
		}
		s.put("upload-record", megabytesPerSecond(t.sent, small, took))
		s.put("upload-p99", percentile(latencies, 99))
		if s.side == noStore {
			return nil
		}
		began := time.Now()
		_, err = t.client.Backup(ctx, nil)
		s.put("upload-behind", time.Since(began).Seconds())
		return err
	})
}

// recordInBursts sends a burst each millisecond, and times each from when it was due, in microseconds.
func (t *tapedeck) recordInBursts(ctx context.Context, burst int64, length time.Duration) (time.Duration, []float64, error) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	var mu sync.Mutex
	var latencies []float64
	began := time.Now()
	due := func(n int) time.Time { return began.Add(time.Duration(n) * time.Millisecond) }
	p, err := t.publisher(ctx, t.recording, client.PublisherOptions{OnAck: func(first client.Position, count int) {
		mu.Lock()
		defer mu.Unlock()
		for int64(len(latencies)+1)*burst <= int64(first)+int64(count) {
			latencies = append(latencies, micros(time.Since(due(len(latencies)))))
		}
	}})
	if err != nil {
		return 0, nil, err
	}
	mu.Lock()
	began = time.Now()
	mu.Unlock()
	for n := range int(length/time.Millisecond) + 1 {
		// time.Sleep can be a millisecond late, which would be charged to the cluster.
		for left := time.Until(due(n)); left > 0; left = time.Until(due(n)) {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(left))), nil) // if interrupted, it goes round
		}
		if err := publish(ctx, p, &t.tally, burst); err != nil {
			return 0, nil, err
		}
	}
	if err := p.Close(ctx); err != nil {
		return 0, nil, err
	}
	took := time.Since(began)
	mu.Lock()
	defer mu.Unlock()
	return took, latencies, t.expectEnd(ctx, t.recording, t.sent)
}
