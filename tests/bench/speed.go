package main

import (
	"bufio"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// The columns of the speed suite.
const ours, floor, theirs, builtIn = "Tapedeck", "floor", "JetStream", "bench record"

// Every side records the same bytes in a pass, and makes passes until minTimed has been timed.
const (
	smallBytes, largeBytes, syncedBytes = 150e6, 500e6, 30e6
	minTimed                            = 600 * time.Millisecond
)

var (
	tapedeckSide  = tapedeckWith(ours, tapedeckSettings{})
	syncedSide    = tapedeckWith(ours, tapedeckSettings{level: 1})
	jetStreamSide = jetStreamWith(false)
	allSides      = []side{tapedeckSide, {floor, newRelay}, jetStreamSide}
	memoryLimit   = []target{{Goal: atMost, Bound: 128}}
)

var speedSuite = suite{columns: []string{ours, floor, theirs, builtIn}, rounds: 5, alternate: true, trials: []trial{
	{sides: allSides, measure: recordReplayAndMemory, released: true, rows: []row{
		{
			ID: "record", Title: "Record, 100 B", Unit: "MB/s", Chart: true, WithTLS: "record-tls",
			Targets: []target{{floor, atLeast, 0.6}, {theirs, atLeast, 10}},
		},
		{
			ID: "replay", Title: "Replay, 100 B", Unit: "MB/s", Chart: true, WithTLS: "replay-tls",
			Targets: []target{{floor, atLeast, 0.4}, {Against: theirs}},
		},
		{ID: "memory", Title: "Peak memory of a member, under load", Unit: "MiB", Targets: memoryLimit},
	}},
	{sides: allSides, measure: recordAndCatchUp, released: true, rows: []row{
		{
			ID: "record-1k", Title: "Record, 1 KiB", Unit: "MB/s", Chart: true, WithTLS: "record-1k-tls",
			Targets: []target{{floor, atLeast, 0.9}, {Against: theirs}},
		},
		{ID: "catchup", Title: "Catch-up of an empty member", Unit: "MB/s", Targets: []target{{theirs, atLeast, 4}}},
		{ID: "memory-catchup", Title: "Peak memory of a member, in catch-up", Unit: "MiB", Targets: memoryLimit},
	}},
	{sides: []side{syncedSide, jetStreamWith(true)}, measure: recordSynced, released: true, rows: []row{
		{ID: "record-sync", Title: "Record, 100 B, synced before each ack", Unit: "MB/s", Targets: []target{{theirs, atLeast, 5}}},
	}},
	{sides: allSides, measure: latencies, released: true, rows: []row{
		{
			ID: "round-trip", Title: "Round trip, p50", Unit: "µs", Chart: true, WithTLS: "round-trip-tls",
			Targets: []target{{floor, atMost, 2}, {Against: theirs}},
		},
		{
			ID: "open-loop", Title: "At 10,000 msg/s, p99", Unit: "µs", Chart: true, WithTLS: "open-loop-tls",
			Targets: []target{{theirs, atMost, 0.25}, {Against: floor}},
		},
	}},
	{sides: []side{tapedeckSide}, measure: on(commandLine), rows: []row{
		{ID: "cli", Title: "clusterctl record FILE, 100 B lines", Unit: "MB/s", Targets: []target{{builtIn, atLeast, 0.5}}},
	}},
}}

// passes reports the rate of a pass over count messages, and what it costs the members.
func (s *sample) passes(id string, count int64, size int, prepare func() error, pass func() (time.Duration, error)) error {
	var timed time.Duration
	var cpu float64
	var total int64
	for total == 0 || s.wants(id) && timed < s.scaled(minTimed) {
		if err := prepare(); err != nil {
			return err
		}
		before := s.cpu()
		took, err := pass()
		if err != nil {
			return err
		}
		timed, cpu, total = timed+took, cpu+s.cpu()-before, total+count
	}
	s.put(id, megabytesPerSecond(total, size, timed))
	s.report.putCost(id, s.side, s.round, count*int64(size), cpu/(float64(total)*float64(size)/1e9))
	return nil
}

// recordRow leaves the stream holding the messages of one pass, and returns their number.
func recordRow(ctx context.Context, s *sample, sys system, id string, bytes float64, size int) (int64, error) {
	count := s.messages(bytes, size)
	return count, s.passes(id, count, size,
		func() error { return errors.Join(sys.reset(ctx, size), s.warm(ctx, count*int64(size))) },
		func() (time.Duration, error) { return sys.record(ctx, count) })
}

// settle lets the slower follower and the flushers finish.
func (s *sample) settle(ctx context.Context) error { return sleep(ctx, s.scaled(300*time.Millisecond)) }

// recordAndReplay replays only if the replay's row is wanted, or one that depends on it.
func recordAndReplay(ctx context.Context, s *sample, sys system, recordID, replayID string, dependent ...string) error {
	count, err := recordRow(ctx, s, sys, recordID, smallBytes, small)
	if err == nil && s.wants(append(dependent, replayID)...) {
		if err = s.settle(ctx); err == nil {
			err = s.passes(replayID, count, small, ctx.Err, func() (time.Duration, error) { return sys.replay(ctx) })
		}
	}
	return err
}

func recordReplayAndMemory(ctx context.Context, s *sample, sys system) error {
	err := recordAndReplay(ctx, s, sys, "record", "replay", "memory")
	if err == nil && s.side != floor {
		s.put("memory", s.peakMemory())
	}
	return err
}

func recordAndCatchUp(ctx context.Context, s *sample, sys system) error {
	count, err := recordRow(ctx, s, sys, "record-1k", largeBytes, large)
	replicated, ok := sys.(survivor)
	if err != nil || !ok || !s.wants("catchup", "memory-catchup") {
		return err
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	took, err := replicated.refill(ctx)
	if err != nil {
		return err
	}
	s.put("catchup", megabytesPerSecond(count, large, took))
	s.put("memory-catchup", s.peakMemory())
	return nil
}

func recordSynced(ctx context.Context, s *sample, sys system) error {
	_, err := recordRow(ctx, s, sys, "record-sync", syncedBytes, small)
	return err
}

func latencies(ctx context.Context, s *sample, sys system) error {
	return latenciesAs(ctx, s, sys, "round-trip", "open-loop")
}

func latenciesAs(ctx context.Context, s *sample, sys system, roundTripID, openLoopID string) error {
	if err := errors.Join(sys.reset(ctx, small), s.warm(ctx, 8e6)); err != nil {
		return err
	}
	if s.wants(roundTripID) {
		p50, err := roundTrip(ctx, s, sys)
		if err != nil {
			return err
		}
		s.put(roundTripID, p50)
	}
	if s.wants(openLoopID) {
		p99, err := openLoopP99(ctx, s, sys)
		if err != nil {
			return err
		}
		s.put(openLoopID, p99)
	}
	return nil
}

func commandLine(ctx context.Context, s *sample, t *tapedeck) error {
	count, steps := s.messages(smallBytes, small), []func(context.Context, *sample, *tapedeck, int64) error{recordFile, benchRecord}
	for i := range steps {
		if err := steps[(i+s.round)%len(steps)](ctx, s, t, count); err != nil {
			return err
		}
	}
	return nil
}

func recordFile(ctx context.Context, s *sample, t *tapedeck, count int64) error {
	path := filepath.Join(s.data, "lines")
	if err := errors.Join(writeLines(path, count), s.warm(ctx, count*small)); err != nil {
		return err
	}
	began := time.Now()
	if _, err := t.clusterctl(ctx, "record", "lines", path); err != nil {
		return err
	}
	took := time.Since(began)
	recording, err := t.client.Newest(ctx, client.Filter{Channel: "lines"})
	if err != nil {
		return err
	}
	if err := t.expectEnd(ctx, recording.ID, count); err != nil {
		return err
	}
	s.put("cli", megabytesPerSecond(count, small, took))
	return errors.Join(t.remove(ctx, recording.ID), os.Remove(path))
}

func writeLines(path string, count int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	lines, line := bufio.NewWriterSize(file, 1<<20), []byte(strings.Repeat("x", small)+"\n")
	for n := range count {
		strconv.AppendInt(line[:0], n, 10)
		_, _ = lines.Write(line) // Flush reports it
	}
	return errors.Join(lines.Flush(), file.Close())
}

func benchRecord(ctx context.Context, s *sample, t *tapedeck, count int64) error {
	rate, err := t.benchRate(ctx, "record", count)
	if err != nil {
		return err
	}
	s.putAs(builtIn, "cli", rate)
	return nil
}
