package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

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
