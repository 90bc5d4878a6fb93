package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// lastRelease is the column of the released commit, which the present tree is compared with.
const lastRelease = "released"

// releasedSuite is the comparison with the last release and nothing else. Its rounds are even in number, so that
// each side goes first as often as the other.
var releasedSuite = suite{columns: []string{ours}, rounds: 6, alternate: true, trials: []trial{
	{sides: []side{tapedeckSide}, measure: recordAndReplaySmall, released: true, rows: speedRows("record", "replay")},
	{sides: []side{tapedeckSide}, measure: recordLarge, released: true, rows: speedRows("record-1k")},
	{sides: []side{syncedSide}, measure: recordSynced, released: true, rows: speedRows("record-sync")},
	{sides: []side{tapedeckSide}, measure: latencies, released: true, rows: speedRows("round-trip", "open-loop")},
	{sides: []side{tapedeckSide}, measure: on(withOwnClient), released: true, rows: []row{
		{ID: "own-record", Title: "Record, 100 B, own client", Unit: "MB/s"},
		{ID: "own-replay", Title: "Replay, 100 B, own client", Unit: "MB/s"},
		{ID: "own-round-trip", Title: "Round trip, p50, own client", Unit: "µs"},
	}},
}}

// speedRows returns rows of the speed suite without their targets and charts, which are about other systems.
func speedRows(ids ...string) (rows []row) {
	for _, t := range speedSuite.trials {
		for _, r := range t.rows {
			if slices.Contains(ids, r.ID) {
				r.Targets = nil
				r.Chart = false
				rows = append(rows, r)
			}
		}
	}
	return rows
}

// besideReleased returns the suite with one more column. The released side joins the trials themselves, so the two
// releases are measured within seconds of each other, and a slow minute of the machine falls on both.
func (s *suite) besideReleased() *suite {
	wider := *s
	wider.columns = slices.Insert(slices.Clone(s.columns), 1, lastRelease)
	wider.trials = nil
	for _, t := range s.trials {
		if t.released {
			t = t.besideReleased()
		}
		wider.trials = append(wider.trials, t)
	}
	return &wider
}

// besideReleased returns the trial with a twin of its first side, which differs only in the clusterctl that it runs.
func (t trial) besideReleased() trial {
	present := t.sides[0]
	twin := side{lastRelease, func(g *group) system {
		g.binary = g.bench.releasedClusterctl
		return present.new(g)
	}}
	t.sides = slices.Insert(slices.Clone(t.sides), 1, twin)

	t.rows = slices.Clone(t.rows)
	for i, r := range t.rows {
		t.rows[i].Targets = append(slices.Clone(r.Targets), target{Against: lastRelease})
	}
	return t
}

func recordAndReplaySmall(ctx context.Context, s *sample, sys system) error {
	return recordAndReplay(ctx, s, sys, "record", "replay")
}

func recordLarge(ctx context.Context, s *sample, sys system) error {
	_, err := recordRow(ctx, s, sys, "record-1k", largeBytes, large)
	return err
}

// withOwnClient measures with the "clusterctl bench" of the members' own release. The other rows drive both releases
// with the present Go client, and so cannot show a change in the client.
func withOwnClient(ctx context.Context, s *sample, t *tapedeck) error {
	const bytesInAPass = 300e6
	for _, command := range []string{"record", "replay"} {
		id := "own-" + command
		if !s.wants(id) {
			continue
		}
		rate, err := t.benchRate(ctx, command, s.messages(bytesInAPass, small))
		if err != nil {
			return err
		}
		s.put(id, rate)
	}
	if !s.wants("own-round-trip") {
		return nil
	}
	result, err := t.ownBench(ctx, "latency", "--duration", fmt.Sprint(s.scaled(time.Second)))
	if err != nil {
		return err
	}
	s.put("own-round-trip", result.MedianMicros)
	return nil
}
