package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

func init() {
	speedSuite.trials = append(speedSuite.trials, trial{
		sides: []side{tapedeckSide}, measure: on(withOwnClient), released: true, rows: []row{
			{ID: "own-record", Title: "Record, 100 B, own client", Unit: "MB/s"},
			{ID: "own-replay", Title: "Replay, 100 B, own client", Unit: "MB/s"},
			{
				ID: "own-round-trip", Title: "Round trip, p50, own client", Unit: "µs",
				Targets: []target{{lastRelease, atMost, 0.75}},
			},
		},
	})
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

// ownBenchResult is what "clusterctl bench" reports. Each of its commands fills in one of the fields.
type ownBenchResult struct {
	MegabytesPerSecond float64 `json:"mb_per_s"`
	MedianMicros       float64 `json:"p50_us"`
}

// ownBench runs a command of "clusterctl bench" with small messages, from the same binary as the members.
func (t *tapedeck) ownBench(ctx context.Context, command string, flags ...string) (result ownBenchResult, err error) {
	line := []string{"bench", command, "--json", "--size", fmt.Sprintf("%dB", small)}
	out, err := t.clusterctl(ctx, slices.Concat(line, flags)...)
	if err != nil {
		return result, err
	}
	err = json.Unmarshal(out, &result)
	return result, err
}

// benchRate is the MB/s of "bench record" or "bench replay" over count messages.
func (t *tapedeck) benchRate(ctx context.Context, command string, count int64) (float64, error) {
	if err := t.warm(ctx, count*small); err != nil {
		return 0, err
	}
	result, err := t.ownBench(ctx, command, "--bytes", fmt.Sprintf("%dB", count*small))
	return result.MegabytesPerSecond, err
}
