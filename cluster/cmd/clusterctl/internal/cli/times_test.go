package cli

import (
	"testing"
	"time"
)

func TestAgesAreReadAsMeantOrRefused(t *testing.T) {
	const refused = -1
	for written, want := range map[string]time.Duration{
		"0":      0,
		"90s":    90 * time.Second,
		"90m":    90 * time.Minute,
		"6min":   6 * time.Minute,
		"1H30M":  90 * time.Minute,
		"1.5d":   36 * time.Hour,
		"2w":     14 * day,
		"6mo":    186 * day,
		"7Y":     2562 * day,
		"1y2d3h": 368*day + 3*time.Hour,
		"1y6M":   refused,
		"1y6m":   refused,
		"84m":    refused,
		"6M2d":   refused,
		"60m":    time.Hour,
		"1d30m":  day + 30*time.Minute,
		"6M":     refused,
		"6m":     refused,
		"90M":    refused,
		"30":     refused,
		"-1d":    refused,
		"1d-1h":  refused,
		"999y":   refused,
		"":       refused,
	} {
		var got time.Duration
		if (ageLimit{(*span)(&got)}).Set(written) != nil {
			got = refused
		}
		if got != want {
			t.Errorf("%q is %v, want %v", written, got, want)
		}
	}
}
