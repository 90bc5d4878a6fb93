package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster/client"
)

const (
	undisturbed = "no stalled reader"
	// Memory is flat if it grows by no more than this share, or else by no more than a few MiB.
	flatShare, flatMebibytes = 0.1, 4
)

var soakSuite = suite{columns: []string{ours, undisturbed}, rounds: 3, trials: []trial{
	{sides: []side{tapedeckSide}, measure: on(soak), rows: []row{
		{ID: "soak", Title: "Record, 100 B, with a live reader and every core busy", Unit: "MB/s"},
		{ID: "soak-epochs", Title: "Changes of epoch", Unit: "count", Targets: []target{{Goal: atMost}}},
		{ID: "soak-memory", Title: "Peak memory of a member", Unit: "MiB", Targets: memoryLimit},
		{ID: "soak-growth", Title: "Most that a member's memory grew", Unit: "MiB"},
	}},
	{sides: []side{tapedeckSide}, measure: on(stalledReaders), rows: []row{
		{ID: "stalled", Title: "At 10,000 msg/s with a stalled reader on each member, p99", Unit: "µs", Targets: []target{{Against: undisturbed}}},
	}},
}}

// spin keeps a core busy until it is killed.
func spin([]string) error {
	for {
		runtime.Gosched()
	}
}

func soak(ctx context.Context, s *sample, t *tapedeck) error {
	if err := t.reset(ctx, small); err != nil {
		return err
	}
	first, err := t.await(ctx, healthy)
	if err != nil {
		return err
	}
	for range runtime.NumCPU() {
		spinner := &member{command: []string{s.self, "spin"}, log: filepath.Join(s.data, "spin.log")}
		if err := spinner.start(); err != nil {
			return err
		}
		defer spinner.kill()
	}
	var read atomic.Int64
	var took time.Duration
	all, running := errgroup.WithContext(ctx)
	began, epoch, changes := time.Now(), first.Epoch, 0
	all.Go(func() error { return followToStop(running, t, &read) })
	all.Go(func() error {
		if err := flood(running, t, began.Add(s.soakFor), &read); err != nil {
			return err
		}
		took = time.Since(began)
		_, err := t.client.Stop(running, t.recording)
		return err
	})
	all.Go(func() error {
		for printed := began; time.Since(began) < s.soakFor; {
			if err := sleep(running, min(time.Second, s.soakFor/20)); err != nil {
				return err
			}
			now := memorySample{Seconds: time.Since(began).Round(100 * time.Millisecond).Seconds()}
			for _, p := range s.members {
				now.Mebibytes = append(now.Mebibytes, p.mebibytes("VmRSS"))
			}
			s.report.Memory = append(s.report.Memory, now)
			recording, err := t.client.PurgeSegments(running, t.recording, client.Position(read.Load()))
			if err != nil {
				return err
			}
			status, err := t.await(running, func(s client.Status) bool { return s.Health != client.Unavailable })
			if err != nil {
				return err
			}
			if status.Epoch != epoch {
				log.Printf("%4.0fs: epoch %d became %d, led by %s", now.Seconds, epoch, status.Epoch, status.Leader)
				epoch, changes = status.Epoch, changes+1
			}
			if time.Since(printed) >= s.soakFor/20 {
				printed = time.Now()
				log.Printf("%4.0fs: resident MiB %5.1f, %.1f GB recorded", now.Seconds, now.Mebibytes, float64(recording.End)*small/1e9)
			}
		}
		return nil
	})
	if err := all.Wait(); err != nil {
		return err
	}
	if read.Load() != t.sent {
		return fmt.Errorf("%d messages were acknowledged, but %d were read", t.sent, read.Load())
	}
	growth, err := memoryGrowth(s.report.Memory)
	s.put("soak", megabytesPerSecond(t.sent, small, took))
	s.put("soak-epochs", float64(changes))
	s.put("soak-memory", s.peakMemory())
	s.put("soak-growth", growth)
	if changes > 0 {
		err = errors.Join(err, fmt.Errorf("the epoch changed %d times", changes))
	}
	return err
}

// flood records as fast as it can. Only what has been read is purged, so to bound the disk it waits
// for a reader that is 2 GB behind.
func flood(ctx context.Context, t *tapedeck, until time.Time, read *atomic.Int64) error {
	const lot, furthestAhead = 10_000, 2e9 / small
	p, err := t.publisher(ctx, t.recording, client.PublisherOptions{})
	if err != nil {
		return err
	}
	for err == nil && time.Now().Before(until) {
		if t.sent-read.Load() > furthestAhead {
			err = sleep(ctx, time.Millisecond)
		} else {
			err = publish(ctx, p, &t.tally, lot)
		}
	}
	return cmp.Or(err, p.Flush(ctx))
}

func followToStop(ctx context.Context, t *tapedeck, read *atomic.Int64) error {
	reader, err := t.client.Replay(ctx, t.recording, client.ReplayOptions{Follow: true})
	if err != nil {
		return err
	}
	defer reader.Close()
	for sent, n := newPayload(small), int64(0); ; n++ {
		if !reader.Buffered() {
			read.Store(n)
		}
		if err := expect(ctx, reader, sent, n, n+1); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// memoryGrowth compares each member's median in the last quarter of a run with that in the second,
// the first being its warm-up. It returns the largest rise, and an error if one is not flat.
func memoryGrowth(samples []memorySample) (growth float64, err error) {
	quarter := len(samples) / 4
	if quarter == 0 {
		return 0, errors.New("there are too few samples of memory; give a longer -duration")
	}
	var rises []float64
	for member := range samples[0].Mebibytes {
		var resident []float64
		for _, sample := range samples {
			resident = append(resident, sample.Mebibytes[member])
		}
		early, late := median(resident[quarter:2*quarter]), median(resident[len(resident)-quarter:])
		if rises = append(rises, late-early); late-early > max(flatShare*early, flatMebibytes) {
			err = errors.Join(err, fmt.Errorf("memory is not flat: n%d went from %.1f to %.1f MiB", member+1, early, late))
		}
	}
	return slices.Max(rises), err
}

func stalledReaders(ctx context.Context, s *sample, t *tapedeck) error {
	return s.repeat(func() error {
		for i := range 2 {
			if err := stalledOrNot(ctx, s, t, []string{ours, undisturbed}[(i+s.round)%2]); err != nil {
				return err
			}
		}
		return nil
	})
}

func stalledOrNot(ctx context.Context, s *sample, t *tapedeck, side string) error {
	ctx, done := context.WithCancel(ctx)
	defer done()
	if err := t.reset(ctx, small); err != nil {
		return err
	}
	if _, err := t.record(ctx, 1); err != nil {
		return err
	}
	if side != undisturbed {
		for _, p := range s.members {
			reader, err := liveReader(ctx, t, p.name)
			if err != nil {
				return err
			}
			defer reader.Close()
		}
	}
	// A reader is not felt to stall until its socket's buffers are full.
	if _, err := t.record(ctx, s.messages(50e6, small)); err != nil {
		return err
	}
	if err := errors.Join(sleep(ctx, s.scaled(time.Second)), s.warm(ctx, 8e6)); err != nil {
		return err
	}
	p99, err := openLoopP99(ctx, s, t)
	if err == nil {
		s.putAs(side, "stalled", p99)
	}
	return err
}
